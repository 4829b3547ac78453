"""LangGraph's values in a form that deltas can see into.

A serializer gives opaque bytes, so it gets each item of a list by itself. Under the default
serializer, plain JSON needs none. A tuple marks what went through it.
"""

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

_DEPTH = 8
_SCALARS = frozenset({str, int, float, bool, type(None)})


def dump(serde: SerializerProtocol, value: Any, *, public: bool = False) -> Any:
    """Another serializer may encrypt, so it gets everything that is not `public`."""
    plain = public or type(serde) is JsonPlusSerializer

    def walk(value: Any, depth: int) -> Any:
        kind = type(value)
        if plain and kind in _SCALARS:
            return value
        if depth and kind is list:
            return [walk(item, depth - 1) for item in value]
        if depth and plain and kind is dict and all(type(key) is str for key in value):
            return {key: walk(item, depth - 1) for key, item in value.items()}
        name, data = serde.dumps_typed(value)
        # The text inside stays text, which compresses to about half of what its base64 does.
        return name, data.decode("latin-1")

    return walk(value, _DEPTH if plain else 1)


def load(serde: SerializerProtocol, stored: Any) -> Any:
    kind = type(stored)
    if kind is list:
        return [load(serde, item) for item in stored]
    if kind is dict:
        return {key: load(serde, item) for key, item in stored.items()}
    if kind is tuple:
        return serde.loads_typed((stored[0], stored[1].encode("latin-1")))
    return stored
