"""A contender's side: where it may write, its clients and its stopwatch."""

import functools
import gc
import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

THREADS = 32
PEER_CONFIG = {
    "max_pool_connections": 128,
    "parameter_validation": False,
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
    "tcp_keepalive": True,
}
"""The settings of s3store's own client that make it quicker, for every peer."""


@dataclass
class Sample:
    """One timed block. All but `peak` is per operation."""

    label: str
    operations: int = 1
    seconds: float = 0
    cpu: float | None = None
    peak: int | None = None
    requests: float = 0
    sent: float = 0
    received: float = 0
    trips: int = 0
    """Exact only for a block that was timed with `in_step`."""
    note: str = ""
    figures: dict = field(default_factory=dict)
    """What only the contender can measure, by the names in `benchmarks.limits`."""
    stored: int | None = None
    """The bytes stored by now, from a contender that keeps them outside the bucket."""


@dataclass
class Bench:
    endpoint: str
    """The proxy."""
    direct: str
    """The server itself, for filling fixtures."""
    bucket: str
    region: str
    prefix: str
    folder: Path
    scale: float
    local: bool = False
    """Whether the archive is in `folder` rather than on the server."""
    pipe: object = field(default=None, repr=False)

    def size(self, full, least=2):
        return max(round(full * self.scale), min(least, full))

    @property
    def url(self):
        return str(self.folder / self.prefix) if self.local else f"s3://{self.bucket}/{self.prefix}"

    def options(self, direct=False):
        server = {"endpoint_url": self.direct if direct else self.endpoint, "region": self.region}
        return {"url": self.url} | ({} if self.local else server)

    def archive(self, *, direct=False, connections=THREADS, **settings):
        """A new client with nothing cached, that has checked the server and opened connections."""
        import s3store

        archive = s3store.open(**self.options(direct), **settings)
        warm = archive.scope("warm")
        warm.stores.open("warm")["at"] = time.time()
        in_threads(lambda n: warm.stores.open(n).get("absent"), range(connections))
        gc.collect()  # Earlier clients would add to the peak, or be collected on the clock.
        return archive

    def boto(self, *, direct=False):
        """A boto3 client, as warm as `archive`."""
        import boto3
        from botocore.config import Config

        endpoint, config = self.direct if direct else self.endpoint, Config(**PEER_CONFIG)
        client = boto3.Session().client("s3", self.region, endpoint_url=endpoint, config=config)
        where = {"Bucket": self.bucket, "Key": f"{self.prefix}/warm"}
        client.put_object(**where, Body=b"warm")
        in_threads(lambda _: client.get_object(**where)["Body"].read(), range(THREADS))
        gc.collect()
        return client

    def s3fs(self):
        """An fsspec file system, as warm as `archive`."""
        from s3fs import S3FileSystem

        files = S3FileSystem(**self.s3fs_options(), use_listings_cache=False)
        files.pipe_file(f"{self.url}/warm", b"warm")
        in_threads(lambda _: files.cat_file(f"{self.url}/warm"), range(THREADS))
        gc.collect()
        return files

    def s3fs_options(self):
        return {
            "endpoint_url": self.endpoint,
            "client_kwargs": {"region_name": self.region},
            "config_kwargs": dict(PEER_CONFIG),
            "skip_instance_cache": True,
        }

    @contextmanager
    def timed(self, label, operations=1, *, in_step=False):
        """Wait for this contender's turn, and time a block.

        `in_step` holds each reply until its trip is complete: that counts trips, and spoils times.
        """
        sample = Sample(label, operations)
        self.pipe.send((self.prefix, in_step))
        self.pipe.recv()
        cpu, began = time.process_time(), time.perf_counter()
        yield sample
        sample.seconds = sample.seconds or (time.perf_counter() - began) / operations
        if sample.cpu is None:
            sample.cpu = (time.process_time() - cpu) / operations
        sample.peak = sample.peak or _peak(resource.getrusage(resource.RUSAGE_SELF))
        self.pipe.send(sample)
        self.pipe.recv()

    def python(self, label, *arguments):
        """Time a new interpreter, with its own CPU and memory. Returns what it printed."""
        command = [sys.executable, *map(str, arguments)]
        with (
            self.timed(label) as sample,
            subprocess.Popen(command, stdout=subprocess.PIPE) as child,
        ):
            printed = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
            sample.cpu, sample.peak = usage.ru_utime + usage.ru_stime, _peak(usage)
        assert status == 0, command
        return printed


class Objects:
    """The plain way to use a bucket: one object for each record."""

    def __init__(self, bench, *, direct=False):
        self._client = bench.boto(direct=direct)
        self._bucket, self._root = bench.bucket, f"{bench.prefix}/"

    def put(self, key, body):
        self._client.put_object(Bucket=self._bucket, Key=self._root + key, Body=body)

    def get(self, key):
        return self._client.get_object(Bucket=self._bucket, Key=self._root + key)["Body"].read()

    def names(self, folder):
        prefix = f"{self._root}{folder}/"
        paginator = self._client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=self._bucket, Prefix=prefix)
        return [item["Key"][len(prefix) :] for page in pages for item in page.get("Contents", [])]


def in_threads(job, items):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(job, items))


def in_processes(job, shares, *arguments):
    """Call `job(*arguments, share)` in other processes, whose memory is not the contender's."""
    with ProcessPoolExecutor(shares, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(functools.partial(job, *arguments), range(shares)))


def resolve(work):
    module, name = work.split(".")
    return getattr(importlib.import_module(f"benchmarks.work.{module}"), name)


def contend(bench, work, arguments):
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):  # The run was given up.
        resolve(work)(bench, *arguments)
        bench.pipe.send(None)


def _peak(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
