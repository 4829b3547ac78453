"""Serializing each message once in a run, and not again at each of its steps.

A node may change a message in place, so a message is known by its class and the content of its
fields. Packing those is many times quicker than LangGraph's serializer, which calls `model_dump`.
"""

from collections.abc import Callable
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

_CLASSES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})
"""Without their subclasses, whose serializers may depend on more than their fields."""
_ONLY_PLAIN_DATA = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_MOST_BYTES = 32 * 2**20

_Key = tuple[type, bytes]


class KnownMessages:
    """The stored forms of the messages that a run has loaded or saved, up to a total size."""

    def __init__(self) -> None:
        self._stored: dict[_Key, Any] = {}
        self._bytes = 0

    def note(self, value: Any, stored: Any) -> None:
        """Remember the stored form of a value, if it is a message."""
        if key := _key(value):
            self._add(key, stored)

    def dump(self, value: Any, serialize: Callable[[Any], Any]) -> Any:
        """The stored form of any value, from `serialize` unless it is a known message."""
        key = _key(value)
        if key and (stored := self._stored.get(key)):
            return stored
        stored = serialize(value)
        if key and key == _key(value):  # A node on another thread may have changed it meanwhile.
            self._add(key, stored)
        return stored

    def _add(self, key: _Key, stored: Any) -> None:
        if self._bytes < _MOST_BYTES:
            self._stored[key] = stored
            self._bytes += len(key[1])


def _key(value: Any) -> _Key | None:
    """Equal for messages that serialize alike. None unless it is a message of plain data."""
    if type(value) not in _CLASSES:
        return None
    try:
        fields = [vars(value), value.__pydantic_extra__]
        return type(value), ormsgpack.packb(fields, option=_ONLY_PLAIN_DATA)
    except ormsgpack.MsgpackEncodeError:
        return None
