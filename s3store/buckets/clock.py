"""An estimate of the server's time that takes no request."""

import threading
import time

from s3store.runtime import reset_after_fork

TICK = 2e-6
"""Keeps two readings a microsecond apart, even after rounding."""

SLACK = 0.1
"""How stale a server's stamp may be: many refresh it on a timer."""


class ServerClock:
    """The local clock plus an offset, which moves only when the server proves it wrong.

    Servers tell whole seconds, so a local clock that agrees with them is the better source.
    """

    def __init__(self) -> None:
        self._origin = float("-inf")
        self._offset = 0.0
        self._last = float("-inf")
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def now(self) -> float:
        with self._lock:
            self._last = max(self._estimate(), self._last + TICK)
            return self._last

    def observe(self, stamp: float, since: float) -> None:
        """Learn from `stamp`, which the server made after `time.monotonic()` read `since`."""
        with self._lock:
            estimate = self._estimate()
            latest = stamp + 1 + time.monotonic() - since
            if estimate < stamp:
                self._offset += stamp - estimate
            elif estimate > latest + SLACK:
                self._offset += latest - estimate
                self._last = min(self._last, latest)

    def _estimate(self) -> float:
        # The wall clock can freeze or step back, and the monotonic one stops during a suspend,
        # so follow whichever has gone further.
        wall, steady = time.time(), time.monotonic()
        self._origin = max(self._origin, wall - steady)
        return self._origin + steady + self._offset
