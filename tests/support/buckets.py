"""Buckets and clients from the keywords that the `*options` fixtures give."""

import multiprocessing

from s3store.buckets import connect
from s3store.buckets.client import Client
from s3store.runtime import Runtime
from s3store.settings import Settings

BIG = 1 << 30
"""A `limit` that no test reaches."""


def open_bucket(options, client=None, **settings):
    return connect(Settings(**options | settings), client)


def open_client(options, *, timeout=30, read_only=False, runtime=None):
    return Client(open_bucket(options), runtime or Runtime(), timeout=timeout, read_only=read_only)


def in_forks(count, job):
    """Run `job(n)` in `count` forked children at once, and return their exit codes."""
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=job, args=[n], daemon=True) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
    return [child.exitcode for child in children]
