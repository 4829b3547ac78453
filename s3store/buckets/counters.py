"""What an archive has asked of its bucket."""

import threading
from collections import Counter
from dataclasses import dataclass

from s3store.runtime import reset_after_fork


@dataclass(frozen=True)
class Stats:
    """Every attempt is a request, and one of a read, a write, a list or a delete."""

    requests: int = 0
    reads: int = 0
    writes: int = 0
    lists: int = 0
    deletes: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    retries: int = 0
    conflicts: int = 0


class Counters:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def add(self, name: str, n: int = 1) -> None:
        with self._lock:
            self._counts[name] += n

    def snapshot(self) -> Stats:
        with self._lock:
            return Stats(**self._counts)
