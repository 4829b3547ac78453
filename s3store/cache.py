"""A least-recently-used cache, limited in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from s3store.runtime import reset_after_fork


class Cache:
    """Holds values that nobody mutates. It saves requests; no result depends on it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.size = 0

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._remove(key)
            if size <= self._capacity:
                self._entries[key] = (value, size)
                self.size += size
            while self.size > self._capacity:
                self._remove(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self.size -= self._entries.pop(key, (None, 0))[1]
