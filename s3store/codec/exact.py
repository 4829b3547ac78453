"""Values to JSON and back. What is read equals what was written, or the write is refused.

Whatever JSON lacks is a tag: an array that starts with a `$name`, such as `["$tuple", 1, 2]`.
A tagged container is one level deep, like a plain one, so every value that is accepted stays
within orjson's depth, and deltas see its children as ordinary items.
"""

import base64
import dataclasses
import math
import re
import reprlib
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo

import orjson

from s3store.errors import InvalidValueError, TooLargeError

Tree: TypeAlias = Any
"""Plain JSON that orjson round-trips exactly. Read-only: trees may share their subtrees."""

MAX_DEPTH = 200
_MAX_BYTES = 2**30  # The limit when the caller sets none, so that nothing expands without end.
SURROGATE = re.compile("([\ud800-\udfff])")
COLLECTIONS = (list, tuple, set, frozenset)
TO_BASE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda v: bytes(memoryview(v)),
    bytearray: bytearray,
    datetime: lambda v: datetime.combine(datetime.date(v), datetime.timetz(v)),
    date: lambda v: date(v.year, v.month, v.day),
    time: lambda v: datetime.combine(date.min, v).timetz(),
    timedelta: lambda v: timedelta(v.days, v.seconds, v.microseconds),
    Decimal: Decimal,
    UUID: lambda v: UUID(int=v.int),
}
"""The storable kinds of scalar, each with what turns a subclass's object into one."""


def pack(value: Any, path: str = "value", limit: int | None = None) -> Tree:
    """The value as a tree that shares nothing mutable with it.

    Raises InvalidValueError, which calls the value `path`, or TooLargeError as soon as the
    JSON is sure to pass `limit` bytes.
    """
    return _Packer(limit).pack(value, path)


def pack_fields(fields: dict[str, Any], limit: int | None = None) -> dict[str, Tree]:
    """Pack each value with its key as its path, under one limit for all."""
    packer = _Packer(limit)
    return {name: packer.pack(value, name) for name, value in fields.items()}


def unpack(tree: Tree) -> Any:
    """The value of a tree, sharing nothing mutable with it. Raises ValueError for a bad tag."""
    try:
        return _unpack(tree)
    except (TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
        raise ValueError(f"a tag is malformed ({type(error).__name__})") from error


def dumps(value: Any, path: str = "value", limit: int | None = None) -> bytes:
    """The value as one line of JSON, of at most `limit` bytes."""
    data = dump_tree(pack(value, path, limit))
    if limit is not None and len(data) > limit:
        raise _too_large(path, limit)
    return data


def loads(data: bytes) -> Any:
    """The value that `dumps` wrote. Raises ValueError for anything malformed."""
    tree = load_tree(data)
    return tree if is_plain(data) else unpack(tree)


def is_plain(data: bytes) -> bool:
    """True only if the JSON holds no tag."""
    # A search for one byte is many times faster than a search for three.
    return b"$" not in data or b'["$' not in data


def dump_tree(tree: Tree) -> bytes:
    """The tree as one line of JSON."""
    data = orjson.dumps(tree)
    # orjson's result sits in a buffer of 4 KB or more, and the cache keeps many small ones.
    return data if len(data) > 2**16 else memoryview(data).tobytes()


def load_tree(data: bytes) -> Tree:
    """The tree that `dump_tree` wrote."""
    return orjson.loads(data)


def _too_large(path: str, limit: int) -> TooLargeError:
    return TooLargeError(
        f"{path} takes the value past its limit of {limit:,} bytes. "
        "Store large content as an artifact or an output.",
        limit,
    )


class _Refusal(Exception):
    """A value cannot be stored. Each container adds its step to the path as this is raised."""

    def __init__(self, reason: str | None) -> None:
        self.reason = reason  # None means that the value is too large.
        self.trail: list[str] = []


class _Packer:
    def __init__(self, limit: int | None) -> None:
        self.limit = _MAX_BYTES if limit is None else limit
        self.size = 0  # A lower bound on the size of the JSON so far.
        self.open: set[int] = set()
        # A large container is walked once, however often it occurs: x = [x, x] sixty times
        # over passes the limit in a few steps.
        self.large: dict[int, tuple[Tree, int, int]] = {}

    def pack(self, value: Any, path: str) -> Tree:
        try:
            return self.walk(value, 0)
        except _Refusal as refusal:
            if refusal.reason is None:
                raise _too_large(path, self.limit) from None
            where = path + "".join(reversed(refusal.trail))
            if len(where) > 200:
                where = f"{where[:100]}...{where[-60:]}"
            raise InvalidValueError(f"{where} {refusal.reason}") from None

    def walk(self, value: Any, depth: int) -> Tree:
        kind, before = type(value), self.size
        if kind is not dict and kind not in COLLECTIONS:
            tree = pack_scalar(value)
            self.size += len(value) if kind in (str, bytes, bytearray) else 1
        elif depth >= MAX_DEPTH:
            raise _Refusal(f"is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        elif (identity := id(value)) in self.open:
            raise _Refusal("refers back to a container that holds it. Break the cycle.")
        elif (known := self.large.get(identity)) and depth <= known[2]:
            tree = known[0]
            self.size += known[1]
        else:
            self.open.add(identity)
            tree = self.mapping(value, depth + 1) if kind is dict else self.items(value, depth + 1)
            self.open.remove(identity)
            if self.size - before > 4096:
                self.large[identity] = tree, self.size - before, depth
        if self.size > self.limit:
            raise _Refusal(None)
        return tree

    def mapping(self, value: dict[Any, Any], depth: int) -> Tree:
        tree, size = value.copy(), 2
        for key in tree:
            if type(key) is not str or not (key.isascii() or _is_unicode(key)):
                return ["$dict", *self.items(value, depth)]
        try:
            for key, item in tree.items():
                kind = type(item)
                if kind is str and item.isascii():
                    size += len(key) + len(item) + 5
                    continue
                size += len(key) + 3
                if not (item is None or kind is bool or (kind is int and -(2**63) <= item < 2**64)):
                    tree[key] = self.walk(item, depth)
        except _Refusal as refusal:
            refusal.trail.append(f"[{brief(key)}]")
            raise
        self.size += size
        return tree

    def items(self, value: Any, depth: int) -> Tree:
        outer = type(value)
        tree = list(chain.from_iterable(value.items()) if outer is dict else value)
        size = len(tree) + 1
        try:
            for index, item in enumerate(tree):
                kind = type(item)
                if kind is str and item.isascii():
                    size += len(item) + 2
                elif kind is tuple and depth < MAX_DEPTH and _is_pair_of_texts(item):
                    tree[index] = ["$tuple", *item]
                    self.size += len(item[0]) + len(item[1]) + 3
                    if self.size > self.limit:
                        raise _Refusal(None)
                elif not (
                    (kind is int and -(2**63) <= item < 2**64)
                    or (kind is float and math.isfinite(item))
                ):
                    tree[index] = self.walk(item, depth)
        except _Refusal as refusal:
            refusal.trail.append(_step(value, index))
            raise
        self.size += size
        if outer is dict or (outer is list and not _is_tag(tree)):
            return tree
        if outer in (set, frozenset) and self.size <= self.limit:
            tree.sort(key=dump_tree)  # Equal sets give equal bytes in every process.
        return [f"${outer.__name__}", *tree]


def _step(container: Any, index: int) -> str:
    if type(container) is dict:
        key = brief(list(container)[index // 2])
        return f"[{key}]" if index % 2 else f"<key {key}>"
    return f"[{index}]" if type(container) in (list, tuple) else "<member>"


def _is_tag(items: list[Any]) -> bool:
    return bool(items) and type(items[0]) is str and items[0].startswith("$")


def _is_pair_of_texts(items: tuple[Any, ...]) -> bool:
    """Whether this is the common tuple that needs no walk: a serialized message is one."""
    if len(items) != 2:
        return False
    name, text = items
    return type(name) is type(text) is str and name.isascii() and _is_unicode(text)


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def pack_scalar(value: Any) -> Tree:
    """The tree of a value that is not a container."""
    kind = type(value)
    if kind is str:
        if value.isascii() or _is_unicode(value):
            return value
        pieces = enumerate(SURROGATE.split(value))
        return ["$str", *(ord(piece) if i % 2 else piece for i, piece in pieces if piece)]
    if kind is float:
        return value if math.isfinite(value) else ["$float", repr(value)]
    if value is None or kind is bool:
        return value
    if kind is int:  # Hex, because Python limits the digits of a decimal.
        return value if -(2**63) <= value < 2**64 else ["$int", hex(value)]
    if kind is bytes or kind is bytearray:
        return [f"${kind.__name__}", base64.b64encode(value).decode()]
    if kind is datetime or kind is time:
        return _pack_clock(value)
    if kind is timedelta:
        return ["$timedelta", value.days, value.seconds, value.microseconds]
    if kind in (date, Decimal, UUID):
        return [f"${kind.__name__.lower()}", str(value)]
    raise _Refusal(
        f"is of type {kind.__name__}, which would not come back as it is. {_advice(value)}"
    )


def _advice(value: Any) -> str:
    if isinstance(value, Enum):
        return "Store its .value."
    if hasattr(type(value), "model_dump"):
        return "Store its .model_dump()."
    if dataclasses.is_dataclass(value):
        return "Store dataclasses.asdict() of it."
    for base in (dict, *COLLECTIONS, *TO_BASE):
        if isinstance(value, base):
            return f"Convert it to a plain {base.__name__}."
    return "Convert it to plain data, such as a dict, a list or a str."


def _pack_clock(value: datetime | time) -> Tree:
    try:
        text, offset = value.isoformat(), value.utcoffset()
    except Exception as error:
        raise _Refusal("has a tzinfo that fails to give its offset. Use UTC.") from error
    if offset and offset.microseconds:  # fromisoformat drops some of these.
        raise _Refusal("has a UTC offset with a fraction of a second. Use UTC.")
    zone = value.tzinfo.key if type(value.tzinfo) is ZoneInfo else None
    tag = [f"${type(value).__name__}", text]
    return [*tag, zone, value.fold] if zone or value.fold else tag


def _unpack_clock(value: datetime | time, zone: str | None = None, fold: int = 0) -> Any:
    value = value.replace(fold=fold)
    if zone is not None:
        # Where this machine lacks the zone, or has other rules for it, the instant is kept.
        with suppress(LookupError, OSError):
            zoned = value.replace(tzinfo=ZoneInfo(zone))
            if zoned.utcoffset() == value.utcoffset():
                return zoned
    return value


_TAGS: dict[str, Callable[..., Any]] = {
    "$list": lambda *items: list(items),
    "$tuple": lambda *items: items,
    "$set": lambda *items: set(items),
    "$frozenset": lambda *items: frozenset(items),
    "$dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "$str": lambda *pieces: "".join([p if type(p) is str else chr(p) for p in pieces]),
    "$int": lambda text: int(text, 16),
    "$float": lambda text: float(text),
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$bytearray": lambda text: bytearray(base64.b64decode(text, validate=True)),
    "$datetime": lambda text, *rest: _unpack_clock(datetime.fromisoformat(text), *rest),
    "$time": lambda text, *rest: _unpack_clock(time.fromisoformat(text), *rest),
    "$date": date.fromisoformat,
    "$timedelta": lambda days, seconds, micros: timedelta(days, seconds, micros),
    "$decimal": lambda text: Decimal(text),
    "$uuid": lambda text: UUID(text),
}


def _unpack(tree: Tree) -> Any:
    if type(tree) is dict:
        value = tree.copy()
        for key, item in tree.items():
            if type(item) is dict or type(item) is list:
                value[key] = _unpack(item)
        return value
    if type(tree) is not list:
        return tree
    items = [_unpack(item) if type(item) is dict or type(item) is list else item for item in tree]
    return _TAGS[tree[0]](*items[1:]) if _is_tag(tree) else items


def safe_repr(value: Any, show: Callable[[Any], str] = repr) -> str:
    """The value's repr, or the name of its class if that fails."""
    try:
        return str.__str__(show(value))
    except Exception:
        return f"<{type(value).__name__}>"


def brief(value: Any) -> str:
    """A repr that stays short, however large the value is."""
    short = reprlib.Repr()
    short.maxlevel, short.maxstring = 2, 80
    return safe_repr(value, short.repr)
