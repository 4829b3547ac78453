"""Copies of an agent's values. They are made at once, because the agent may change them later.

The copy is made on the agent's own thread, so it must be quick. Whatever is too large for that
stays shared with the agent for a moment, until the backlog's thread finishes the copy.
"""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from s3store import codec

_ITEMS = 1000
"""How many items of one value are copied on the agent's thread."""
_SHALLOW_ITEMS = 10_000
"""Past `_ITEMS`, a container of up to this many items still gets a shallow copy."""
_DEPTH = 30
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Content:
    """An input, an output or an error's text, as it was when this object was made.

    A recorder wraps each value in one. An adapter does so itself to have `convert` applied on the
    recorder's thread, as in `Content(text, json.loads)`.
    """

    def __init__(self, value: Any, convert: Callable[[Any], Any] | None = None) -> None:
        self.size = 0
        """The bytes that it keeps in memory, as far as they are known."""
        self.shared = False
        """Whether some of it is still the agent's own object, so that `settle` must follow."""
        self._left, self._convert = _ITEMS, convert
        self._value = self._copy(value, 0)

    def settle(self) -> None:
        """Finish the copy and measure it. This may be slow, so the backlog's thread calls it."""
        self._value, self._convert, self.shared = codec.dumps(self.plain()), codec.loads, False
        self.size = len(self._value)

    def plain(self) -> Any:
        """A storable copy of the converted value."""
        return codec.lenient(self._convert(self._value) if self._convert else self._value)

    def _copy(self, value: Any, depth: int) -> Any:
        self.size += sys.getsizeof(value) if type(value) in _SCALARS else 64
        if type(value) in _SCALARS:
            return value
        if depth < _DEPTH and self._left > 0:
            if isinstance(value, dict | list | tuple | set):
                return self._copy_items(value, depth + 1)
            if isinstance(value, BaseModel):  # It stays a model, to keep its own serializer.
                self._left -= 20
                return value.model_copy(update=self._copy_items(vars(value), depth + 1))
            if dataclasses.is_dataclass(type(value)):
                fields = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
                return self._copy_items(fields, depth + 1)
        self.shared = True
        return value

    def _copy_items(self, items: Any, depth: int) -> Any:
        self._left -= len(items) + 2
        if self._left < 0 or isinstance(items, set):
            self.shared = True
            self.size += 64 * len(items)
            cheap = len(items) <= _SHALLOW_ITEMS and not isinstance(items, tuple)
            return items.copy() if cheap else items
        # Each container is first copied in one step, since another thread may be changing it.
        if isinstance(items, dict):
            return {key: self._copy(item, depth) for key, item in [*items.items()]}
        copies = [self._copy(item, depth) for item in [*items]]
        return tuple(copies) if isinstance(items, tuple) else copies
