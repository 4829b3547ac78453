"""LangGraph's checkpoints as plain values, without LangGraph.

Its serializer packs an object as the name of its class and its fields. Here they are only shown:
nothing that stored data names is imported or called, and a pickle or a ciphertext stays bytes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Final, NamedTuple
from uuid import UUID

import ormsgpack

from s3store.readable import states

FRAMEWORK = "langgraph"
"""The label of LangGraph's threads."""
DELTA_COUNTERS: Final = "counters_since_delta_snapshot"
"""The item of a checkpoint's metadata that names the delta channels."""
STOPS = "__interrupt__", "__error__"
"""The channels of the pending writes with which a task stops before its end."""
CLASS = "(class)"
"""The key under which a plain value names the class that it had."""

_DEPTH = 16
_ARRAY, _DELTA_SNAPSHOT = 6, 7  # Two of the serializer's codes for extensions of msgpack.
_ITEM_FORMATS = {"|b1": "?", "|i1": "b", "|u1": "B", "<i2": "h", "<u2": "H", "<i4": "i"}
_ITEM_FORMATS |= {"<u4": "I", "<i8": "q", "<u8": "Q", "<f4": "f", "<f8": "d"}
_BY_EDGE = "~__pregel_pull, "  # Starts the path of a task that no `Send` made.
_REMOVE_ALL = "__remove_all__"


class Write(NamedTuple):
    """A pending write: its value as stored, and the node that made it if that is known."""

    node: str | None
    value: Any


class Values:
    """Decodes the values of one thread. A value that checkpoints share is decoded only once.

    >>> Values().plain({"names": ("msgpack", "\\x91\\xa7M\\xc3\\xbcller")})
    {'names': ['Müller']}
    """

    def __init__(self) -> None:
        self._unpacked: dict[str, Any] = {}

    def plain(self, stored: Any) -> Any:
        """A value as the checkpointer stored it, with each serialized piece decoded."""
        kind = type(stored)
        if kind is list:
            return [self.plain(item) for item in stored]
        if kind is dict:
            return {key: self.plain(item) for key, item in stored.items()}
        if kind is tuple:
            with suppress(ValueError, TypeError):  # Not what it claims to be, so shown as stored.
                return self._decoded(stored)
        return stored

    def _decoded(self, stored: tuple[Any, ...]) -> Any:
        match stored:
            case ("msgpack", str(text)):
                if text not in self._unpacked:
                    self._unpacked[text] = _unpack(text.encode("latin-1"), 0)
                return self._unpacked[text]
            case ("null", ""):
                return None
            case ("pieces", [(str(format), _), *_] as pieces):
                return self._decoded((format, "".join(text for _, text in pieces)))
            case ("bytes" | "bytearray", str(text)):
                return text.encode("latin-1")
            case (str(format), str(text)):
                return {format: text.encode("latin-1")}
        return stored


def channels(state: Any) -> dict[Any, Any]:
    """The graph's own part of a checkpoint's state, without LangGraph's bookkeeping."""
    return _dict_in(state, "channel_values")


def versions(state: Any) -> dict[Any, Any]:
    """The version of each channel that has ever been written, as of a checkpoint's state."""
    return _dict_in(state, "channel_versions")


def delta_channels(state: Any, metadata: Any) -> list[str]:
    """The channels that have a value, which the state leaves to be rebuilt from earlier writes."""
    names = dict.fromkeys(["messages", *_dict_in(metadata, DELTA_COUNTERS)])
    absent = versions(state).keys() - channels(state).keys()
    return [name for name in names if type(name) is str and name in absent]


def steps_since_snapshot(metadata: Any, names: Iterable[str]) -> int:
    """How many steps back the oldest snapshot of these delta channels lies, or else 0."""
    counts = [0]
    for name in names:
        match _dict_in(metadata, DELTA_COUNTERS).get(name):
            case [_, int(steps)]:
                counts.append(steps)
    return max(counts)


def time_of(state: Any) -> datetime | None:
    """When LangGraph made the checkpoint with this state, if it says."""
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        return datetime.fromisoformat(state["ts"]).astimezone(UTC)
    return None


def node_of(namespace: str) -> str:
    """The node that called the subgraph whose checkpoints are in this namespace."""
    names = [level.partition(":")[0] for level in namespace.split("|") if not level.isdecimal()]
    return names[-1] if names else namespace


def node_at(path: str) -> str | None:
    """The node that a task's path names, which it does unless a `Send` made the task."""
    return path.removeprefix(_BY_EDGE) if path.startswith(_BY_EDGE) else None


def writes_by_channel(writes: Mapping[Any, Any]) -> dict[str, list[Write]]:
    """A checkpoint's pending writes, in the order that a run applies them."""
    rows = []
    for key, write in writes.items():
        match key, write:
            case (str(task), int(index)), {"path": str(path), "channel": str(name), "value": value}:
                rows.append(((path, task, index), name, value))
    found: dict[str, list[Write]] = {}
    for (path, _, _), name, value in sorted(rows, key=lambda row: row[0]):
        found.setdefault(name, []).append(Write(node_at(path), value))
    return found


def written(writes: Iterable[Any]) -> list[Any]:
    """The messages that some decoded writes add. A removal is a message of type `remove`."""
    found = []
    for write in writes:
        match write:
            case {"__overwrite__": value} | {"type": "__overwrite__", "value": value}:
                found += [{"type": "remove", "id": _REMOVE_ALL}, *_spelled_out(value)]
            case _:
                found += _spelled_out(write)
    return found


def merged(messages: Iterable[Any]) -> list[Any]:
    """The messages as LangGraph's reducer combines them: by id, replacing or removing."""
    found: dict[object, Any] = {}
    for message in messages:
        id = id_of(message)
        if id is None or message.get("type") != "remove":
            found[id or object()] = message
        elif id == _REMOVE_ALL:
            found.clear()
        else:
            found.pop(id, None)
    return [*found.values()]


def replayed(snapshot: Any, writes: Iterable[Any]) -> list[Any]:
    """The messages of a delta channel, from its plain snapshot or None, and the writes since."""
    return merged(written([snapshot, *writes]))


def id_of(message: Any) -> str | None:
    """The id that a plain message has of its own, if any."""
    id = message.get("id") if type(message) is dict else None
    return id if type(id) is str and id else None


def _dict_in(value: Any, key: str) -> dict[Any, Any]:
    found = value.get(key) if type(value) is dict else None
    return found if type(found) is dict else {}


def _spelled_out(write: Any) -> list[Any]:
    """The messages in a write, which is one or a list. A bare string is the user's message."""
    items = write if type(write) is list and not states.is_pair(write) else [write]
    return [("user", item) if type(item) is str else item for item in items if item is not None]


def _unpack(data: bytes, depth: int) -> Any:
    hook = partial(_extension, depth + 1)
    return ormsgpack.unpackb(data, ext_hook=hook, option=ormsgpack.OPT_NON_STR_KEYS)


def _extension(depth: int, code: int, data: bytes) -> Any:
    """The plain form of a serialized object, or its bytes if they are malformed or too deep."""
    if depth <= _DEPTH:
        with suppress(ValueError, TypeError, OverflowError):
            packed = _unpack(data, depth)
            if code == _DELTA_SNAPSHOT:
                return packed
            return _array(packed) if code == _ARRAY else _object(packed)
    return data


def _object(packed: Any) -> Any:
    match packed:
        case [str(module), str(name), dict(fields), *_]:
            if module.startswith("langchain_core.messages"):  # Most of their fields are empty.
                fields = {
                    key: value for key, value in fields.items() if value not in (None, {}, [])
                }
                fields.setdefault("content", [])
            return {CLASS: name} | fields
        case ["builtins" | "collections", "set" | "frozenset" | "deque", items]:
            return items
        case ["datetime", "datetime", text, _] | ["decimal", "Decimal", text]:
            return text
        case ["datetime", "date", [*fields]]:
            return date(*fields)
        case ["datetime", "timedelta", [*fields]]:
            return timedelta(*fields)
        case ["uuid", "UUID", str(digits)]:
            return UUID(digits)
        case ["pathlib" | "pathlib._local", str(), [*names]]:
            return str(PurePosixPath(*names))
        case [str(), "Send", [node, argument, *_]]:
            return {CLASS: "Send", "node": node, "arg": argument}
        case [str(), str(name), argument, *_]:
            return {CLASS: name, "value": argument}
    return packed


def _array(packed: Any) -> Any:
    """A NumPy array of numbers as nested lists."""
    match packed:
        case [str(dtype), list(shape), "C", bytes(data)] if dtype in _ITEM_FORMATS and data:
            format: Any = _ITEM_FORMATS[dtype]
            return memoryview(data).cast(format, shape).tolist()
        case [dtype, shape, order, data]:
            return {CLASS: "ndarray", "dtype": dtype, "shape": shape, "order": order, "data": data}
    return packed
