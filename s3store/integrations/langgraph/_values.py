"""LangGraph's values in a form that deltas can see into.

A serializer gives opaque bytes, so it gets each item of a list by itself. Under the default
serializer, plain JSON needs none. A tuple marks what went through it.
"""

import hashlib
from collections.abc import Hashable
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from s3store.cache import Cache

DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The item of metadata that names the delta channels. It is stored readable."""

_DEPTH = 8
_SCALARS = frozenset({str, int, float, bool, type(None)})
_ciphertexts = Cache(64 * 2**20)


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
        return _opaque(serde, value)

    return walk(value, _DEPTH if plain else 1)


def dump_channel(serde: SerializerProtocol, value: Any, place: Hashable, version: Hashable) -> Any:
    """Like `dump`, but what has not changed keeps its ciphertext, or no delta would be small.

    Only an item at the same index, or a value of the same version, counts as unchanged, so equal
    ciphertexts tell no more than the size of a delta does.
    """
    if not isinstance(serde, EncryptedSerializer):
        return dump(serde, value)
    cipher, inner = serde.cipher, serde.serde

    def encrypted(item: Any, at: Hashable) -> Any:
        name, data = inner.dumps_typed(item)
        key = (id(cipher), place, at, name, hashlib.sha256(data).digest())
        if (known := _ciphertexts.get(key)) is None:
            known = _opaque(serde, item), cipher  # Held, so that its id is not used again.
            _ciphertexts.put(key, known, len(data) + 600)
        return known[0]

    if type(value) is list:
        return [encrypted(item, index) for index, item in enumerate(value)]
    return encrypted(value, (version,))


def load(serde: SerializerProtocol, stored: Any) -> Any:
    kind = type(stored)
    if kind is list:
        return [load(serde, item) for item in stored]
    if kind is dict:
        return {key: load(serde, item) for key, item in stored.items()}
    if kind is tuple:
        return serde.loads_typed((stored[0], stored[1].encode("latin-1")))
    return stored


def _opaque(serde: SerializerProtocol, value: Any) -> tuple[str, str]:
    name, data = serde.dumps_typed(value)
    return name, data.decode("latin-1")  # The text inside compresses far better than its base64.
