"""Using the time of a read's trip to decode the state that the read will probably give.

Nothing here decides what a read returns. The state that this process last saw is only a guess.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from s3store import codec
from s3store.codec import Tree
from s3store.collections.checkpoints import ancestry
from s3store.journal import documents
from s3store.journal.journal import Journal
from s3store.journal.view import View

Work = Callable[[Any], Iterable[object]]
"""Takes a state, and does one small piece of work for each item that it yields."""

_HEAD_START = 0.003
"""Seconds for the request to go out before the work competes with it for the interpreter."""


@contextmanager
def working(journal: Journal, namespace: str, work: Work) -> Iterator[None]:
    """While the block lasts, do `work` on another thread, if the latest state is in memory."""
    runtime = journal.engine.runtime
    ended = runtime.event()

    def work_on(state: Tree) -> None:
        # If the guess is right, the caller meets the same error when it decodes the state itself.
        with suppress(Exception):
            for _ in () if ended.wait(_HEAD_START) else work(codec.unpack(state)):
                if ended.wait(0):
                    return

    if state := journal.peek(partial(_last_seen, namespace)):
        runtime.background(partial(work_on, state))
    try:
        yield
    finally:
        ended.set()


def _last_seen(namespace: str, view: View) -> Tree:
    """The namespace's latest state, or None if finding it would take a request."""
    latest = ancestry.has_latest_inline(view, namespace) and ancestry.latest(view, namespace)
    return documents.cached(view, latest[1]) if latest else None
