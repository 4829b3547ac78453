"""LangGraph's values in a form in which a checkpoint can be stored as a small patch on its parent.

A serializer gives opaque bytes, so it is given each item of a list by itself. Under the default
serializer, plain JSON is stored as it is. Whatever was serialized is stored as a tuple: the
serializer's name for the format, and the bytes as text. A large object that holds messages, such as
a `Send` of the whole state, is `("pieces", [...])` instead: its bytes cut into such tuples, one for
each message.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from s3store.cache import Cache
from s3store.integrations.langgraph._known import KnownMessages

Ready = dict[tuple[str, str], Any]
"""Objects that were deserialized ahead of a load, by their stored form. Each is given out once."""

_DEPTH = 8
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PIECES, _PIECES_FROM = "pieces", 2048
_MESSAGE_MODULE = re.compile(r"langchain_core\.messages")
_MESSAGE_HEADER = re.compile(r"(\xc7.|\xc8..|\xc9....)\x05\x94(\xd9.|[\xa0-\xbf])\Z", re.DOTALL)
"""What msgpack has before the module's name, at the start of a message."""
_MESSAGE_FIELD = re.compile(r"\xa7content")
"""The first field of a message inside a Pydantic model, where it has lost its class."""
_ciphertexts = Cache(64 * 2**20)


def dump(
    serde: SerializerProtocol,
    value: Any,
    known: KnownMessages | None = None,
    *,
    public: bool = False,
) -> Any:
    """The value as it is stored. A custom serializer gets everything that is not `public`."""
    plain = public or type(serde) is JsonPlusSerializer

    def serialize(value: Any) -> Any:
        return _in_pieces(_opaque(serde, value)) if plain else _opaque(serde, value)

    def walk(value: Any, depth: int) -> Any:
        kind = type(value)
        if plain and kind in _SCALARS:
            return value
        if depth and kind is list:
            return [walk(item, depth - 1) for item in value]
        if depth and plain and kind is dict and all(type(key) is str for key in value):
            return {key: walk(item, depth - 1) for key, item in value.items()}
        return known.dump(value, serialize) if plain and known else serialize(value)

    return walk(value, _DEPTH if plain else 1)


def dump_channel(
    serde: SerializerProtocol,
    value: Any,
    thread: str,
    version: Hashable = None,
    known: KnownMessages | None = None,
) -> Any:
    """Like `dump`, but under encryption an unchanged value keeps its ciphertext.

    Otherwise no patch would be small. Only a list's item at the same index, or a value with the
    same `version`, in the same thread, counts as unchanged. So equal ciphertexts reveal no more
    than the size of a patch does.
    """
    if not isinstance(serde, EncryptedSerializer):
        return dump(serde, value, known)
    cipher, inner = serde.cipher, serde.serde

    def encrypted(item: Any, at: Hashable) -> Any:
        name, data = inner.dumps_typed(item)
        key = (id(cipher), thread, at, name, hashlib.sha256(data).digest())
        if (entry := _ciphertexts.get(key)) is None:
            entry = _opaque(serde, item), cipher  # Keeping the cipher keeps its id unique.
            _ciphertexts.put(key, entry, len(data) + 600)
        return entry[0]

    if type(value) is list:
        return [encrypted(item, index) for index, item in enumerate(value)]
    return dump(serde, value) if version is None else encrypted(value, version)


def load(serde: SerializerProtocol, stored: Any, ready: Ready | None = None) -> Any:
    """The value that `dump` was given. It takes out of `ready` the items that it finds there."""
    kind = type(stored)
    if kind is list:
        return [load(serde, item, ready) for item in stored]
    if kind is dict:
        return {key: load(serde, item, ready) for key, item in stored.items()}
    if kind is tuple:
        name, text = stored
        if type(text) is list:
            name, text = text[0][0], "".join(piece for _, piece in text)
        elif ready and stored in ready:
            return ready.pop(stored)
        return serde.loads_typed((name, text.encode("latin-1")))
    return stored


def load_ahead(serde: SerializerProtocol, ready: Ready, state: dict[str, Any]) -> Iterator[None]:
    """Deserialize the items of a stored state's lists into `ready`, and yield after each.

    This runs on the cached state while the read of the latest is under way. Items are found by
    their bytes, so those that the latest state still has need not be deserialized afterwards.
    """
    for value in state["channel_values"].values():
        for item in value if type(value) is list else ():
            if type(item) is tuple and type(item[1]) is str:
                ready[item] = load(serde, item)
                yield


def _opaque(serde: SerializerProtocol, value: Any) -> tuple[str, str]:
    name, data = serde.dumps_typed(value)
    return name, data.decode("latin-1")  # The text inside compresses far better than its base64.


def _in_pieces(whole: tuple[str, str]) -> tuple[str, Any]:
    """Cut where each message starts, so that the pieces equal those messages in a list."""
    name, text = whole
    if len(text) < _PIECES_FROM:
        return whole
    modules = (module.start() for module in _MESSAGE_MODULE.finditer(text))
    headers = (_MESSAGE_HEADER.search(text, max(at - 9, 0), at) for at in modules)
    cuts = [header.start() for header in headers if header and header.start()]
    if not _MESSAGE_MODULE.search(text):
        cuts = [field.start() for field in _MESSAGE_FIELD.finditer(text)]
    if not cuts:
        return whole
    return _PIECES, [(name, text[start:stop]) for start, stop in pairwise([0, *cuts, len(text)])]
