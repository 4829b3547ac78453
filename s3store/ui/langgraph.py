"""LangGraph's checkpoints as people read them.

Its serializer packs an object as a class's name and fields. Here they are only shown: nothing
that stored data names is imported or called, and a pickle stays bytes.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import ormsgpack

from s3store import Checkpoint

_DEPTH = 64


class _Extension(NamedTuple):
    code: int
    data: bytes


class Reader:
    """For one page, whose checkpoints mostly hold the same messages."""

    def __init__(self, log: Callable[[str, str], list[Any]]) -> None:
        self._log = log
        self._unpacked: dict[str, Any] = {}

    def channels(self, checkpoint: Checkpoint) -> Any:
        """The graph's own state, without LangGraph's bookkeeping."""
        match checkpoint.state:
            case {"channel_values": dict(channels)}:
                return {name: self._channel(checkpoint, value) for name, value in channels.items()}
        return checkpoint.state

    def writes(self, checkpoint: Checkpoint) -> Any:
        return self.plain([*checkpoint.writes.values()]) or None

    def plain(self, value: Any, depth: int = 0) -> Any:
        if type(value) in (str, int, float, bool):
            return value
        if depth > _DEPTH:
            return "(nested too deeply to show)"
        with suppress(ValueError, TypeError):  # Not what it claims to be, so shown as stored.
            match value:
                case dict():
                    return {key: self.plain(item, depth + 1) for key, item in value.items()}
                case list():
                    return [self.plain(item, depth + 1) for item in value]
                case _Extension(data=data):
                    return _object(self.plain(_unpack(data), depth + 1))
                case ("null", ""):
                    return None
                case ("pieces", [(format, _), *_] as pieces):
                    return self.plain((format, "".join(text for _, text in pieces)), depth + 1)
                case ("msgpack", str(text)):
                    if text not in self._unpacked:
                        self._unpacked[text] = self.plain(_unpack(text.encode("latin-1")), depth)
                    return self._unpacked[text]
                case (str(format), str(text)):
                    return {format: text.encode("latin-1")}
        return value.data if isinstance(value, _Extension) else value

    def _channel(self, checkpoint: Checkpoint, stored: Any) -> Any:
        match value := self.plain(stored):
            case [str(name), int(length)] if checkpoint.logs.get(name) == length:  # A transcript
                entries = self._log(checkpoint.namespace, name)[:length]
                return self.plain([entry["value"] for entry in entries])
        return value


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _object(packed: Any) -> Any:
    match packed:
        case [str(), str(name), dict(fields), *_]:
            return {"(class)": name} | {k: v for k, v in fields.items() if v not in (None, {}, [])}
        case [str(), str(name), argument, *_]:
            return {name: argument}
    return packed
