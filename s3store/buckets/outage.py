"""Since when the server has been failing, so that `timeout` does not restart with each request.

One call may wait behind others, send many requests and clean up after itself. Its `timeout` runs
from when it entered or the outage began, whichever is later. So a long job that gets answers is
never cut off, and no call waits out one outage twice.

A server may fail everything, only writes, or only one object, so each of these has a clock.
"""

import threading
from collections.abc import Hashable
from typing import NamedTuple

from s3store.runtime import Runtime, reset_after_fork


class Failures(NamedTuple):
    """A run of failed requests, with no answer among them."""

    since: float
    """When the first was sent."""
    last: float
    """When the last failed."""
    hung: bool
    """Whether the last one kept its caller waiting."""


class Outage:
    def __init__(self, runtime: Runtime, request_timeout: float) -> None:
        self._runtime, self._request_timeout = runtime, request_timeout
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._clocks: dict[Hashable, Failures] = {}

    def answered(self, kind: str, key: str) -> None:
        if self._clocks:
            with self._lock:
                for clock in _clocks_of(kind, key):
                    self._clocks.pop(clock, None)

    def failed(self, kind: str, key: str, sent_at: float) -> None:
        now = self._runtime.monotonic()
        hung = now - sent_at > self._request_timeout / 20
        with self._lock:
            self._clocks = {c: run for c, run in self._clocks.items() if self._lasts(run, sent_at)}
            for clock in _clocks_of(kind, key):
                earlier = self._clocks.get(clock)
                self._clocks[clock] = Failures(earlier.since if earlier else sent_at, now, hung)

    def of(self, kind: str, key: str) -> Failures | None:
        """The longest run of failures that such a request would add to."""
        if not self._clocks:
            return None
        now = self._runtime.monotonic()
        runs = map(self._clocks.get, _clocks_of(kind, key))
        return min((run for run in runs if run and self._lasts(run, now)), default=None)

    def _lasts(self, run: Failures, now: float) -> bool:
        """Whether the failures are recent enough to assume that the server is still down."""
        return now - run.last < self._request_timeout


def _clocks_of(kind: str, key: str) -> tuple[Hashable, ...]:
    changes = kind in ("writes", "deletes")
    return None, changes, (changes, key)
