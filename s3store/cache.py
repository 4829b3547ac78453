"""A least-recently-used cache, limited in bytes."""

import functools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from s3store.runtime import reset_after_fork

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, under which all instances' requests would take turns."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = nullcontext()


class Cache:
    """A thread-safe cache that drops the least recently used values past a total size.

    `capacity` is in the unit of the sizes given to `put`. Values are shared, so nobody may change
    one. The cache only saves requests: no result may depend on it.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """Empty the cache. A forked child does this by itself."""
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int, int]] = OrderedDict()
        self._passed_over: dict[Hashable, int] = {}
        self.size = 0

    def get(self, key: Hashable) -> Any:
        """The value under the key, which then counts as just used; None if there is none."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            self._passed_over.pop(key, None)
            return self._entries[key][0]

    def put(self, key: Hashable, value: object, size: int, lives: int = 0) -> None:
        """Cache the value. Eviction passes over it `lives` times after each use."""
        with self._lock:
            self._remove(key)
            if size <= self.capacity:
                self._entries[key] = (value, size, lives)
                self.size += size
            while self.size > self.capacity:
                self._evict(next(iter(self._entries)))

    def discard(self, key: Hashable) -> None:
        """Drop the key's value, if it is cached."""
        with self._lock:
            self._remove(key)

    def _evict(self, key: Hashable) -> None:
        if (passed := self._passed_over.get(key, 0)) < self._entries[key][2]:
            self._passed_over[key] = passed + 1
            self._entries.move_to_end(key)
        else:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self._passed_over.pop(key, None)
        self.size -= self._entries.pop(key, (None, 0, 0))[1]
