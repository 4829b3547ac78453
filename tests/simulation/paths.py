"""Counts the rare paths that seeds take, to show that the simulation reaches them."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from s3store.buckets.client import Client
from s3store.journal import compaction
from s3store.journal.commit import Committer
from s3store.journal.compaction import Compaction
from s3store.journal.head import Head
from s3store.journal.pace import Pace
from s3store.journal.turn import Turn
from s3store.journal.view import Stale


def _always(*arguments):
    return True


# Each path is a call of a function, for which the test is true of its result and arguments.
PATHS = {
    "seal": (Compaction, "_seal", _always),
    "merge": (compaction, "_mergeable", lambda span, segments: span is not None),
    "purge": (Compaction, "_purge", _always),
    "group commit": (Committer, "_serve", lambda _, committer, batch: len(batch) > 1),
    "lost race": (Committer, "_land", lambda landed, *_: not landed),
    "reader met a 404": (Stale, "__init__", _always),
    "doubt settled by a later head": (
        Head,
        "commit_at",
        lambda commit, head, seq: commit is not None and seq < head.seq,
    ),
    "upload voided by a fence": (
        Committer,
        "_upload",
        lambda _, committer, request, wanted: any(e < wanted.epoch for _, e in request.uploaded),
    ),
    "gave way to a sign": (Pace, "gives_way", lambda gives_way, *_: gives_way),
    "queued for a lease": (Turn, "_queue_up", lambda place, *_: place > 0),
    "upload in parts": (Client, "_finish", _always),
    "abandoned upload aborted": (Client, "abort_upload", _always),
}


@contextmanager
def counting(tally):
    def spy(name, function, taken):
        def counted(*arguments):
            result = function(*arguments)
            tally["path", name] += taken(result, *arguments)
            return result

        return counted

    with ExitStack() as stack:
        for name, (owner, attribute, taken) in PATHS.items():
            counted = spy(name, getattr(owner, attribute), taken)
            stack.enter_context(patch.object(owner, attribute, counted))
        yield
