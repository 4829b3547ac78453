"""Turning any object into a storable value, which loses its class."""

import dataclasses
import os
from collections import UserString
from collections.abc import Callable, Mapping, MappingView, Sequence, Set, ValuesView
from enum import Enum
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

from s3store.codec.exact import (
    COLLECTIONS,
    MAX_DEPTH,
    TO_BASE,
    brief,
    pack,
    pack_scalar,
    safe_repr,
    unpack,
)

_SCALARS = frozenset({type(None), str, int, float, bool})
_CONTAINERS = frozenset({dict, *COLLECTIONS})
_RANGE_MOST = 100_000
_WRITTEN_AS_TEXT = ("ipaddress", "pydantic.networks")


def lenient(value: Any) -> Any:
    """A copy that `pack` accepts, of any object at all: for writes that must not fail a run.

    What stands for a plain value becomes that value. Models and dataclasses become dicts, enums
    their values and subclasses their base. NumPy's and PyTorch's scalars and arrays become numbers
    and lists, as do other kinds of number and sequence. Paths, URLs and IP addresses become their
    text. Anything else becomes its repr, as do cycles and excess depth.

    >>> from pathlib import PurePosixPath
    >>> lenient({"path": PurePosixPath("a/b"), "steps": range(3), "tool": len})
    {'path': 'a/b', 'steps': [0, 1, 2], 'tool': '<built-in function len>'}
    """
    try:
        return unpack(pack(value))
    except Exception:
        return Simplifier().walk(value)


class Simplifier:
    """The walk behind `lenient`, for one value. It ends on cycles, depth and repeated containers.

    With `only`, just the objects of those classes are converted and nothing becomes its repr. All
    else stays as it is, for `pack` to refuse. A subclass can override `content`, `item` and `key`.
    """

    def __init__(self, only: tuple[type, ...] = ()) -> None:
        self._only = only
        self._open: set[int] = set()
        self._seen: dict[int, Any] = {}  # Holds each object, so that its id is not used again.
        self._repeats = 100_000  # How many items may be copied a second time.

    @property
    def depth(self) -> int:
        """How many objects the walk is inside."""
        return len(self._open)

    def walk(self, value: Any) -> Any:
        """The plain form of the value and of all that it holds."""
        if (kind := type(value)) in _SCALARS:
            return value
        if self._only and kind not in _CONTAINERS and not isinstance(value, self._only):
            return value
        # Stopping short of the limit leaves the caller room to wrap the result.
        if id(value) in self._open or self.depth >= MAX_DEPTH - 10:
            return self._give_up(value, brief)
        self._open.add(id(value))
        try:
            content = value if kind in _CONTAINERS else self.content(value)
            return self._copy(content, value) if _is_container(content) else content
        except Exception:
            return self._give_up(value, safe_repr)
        finally:
            self._open.remove(id(value))

    def content(self, value: Any) -> Any:
        """What the object stands for: a storable scalar, or a container to be walked."""
        if type(value) in _SCALARS:
            return value
        if isinstance(value, Enum):
            return self.content(value.value)
        for base, to_base in TO_BASE.items():
            if isinstance(value, base):
                pack_scalar(plain := to_base(value))
                return plain
        if isinstance(value, os.PathLike) or type(value).__module__ in _WRITTEN_AS_TEXT:
            return str(value)
        if (plain := _stands_for(value)) is not value:
            return self.content(plain)
        if hasattr(type(value), "__pydantic_serializer__") and hasattr(value, "model_dump"):
            return self.content(value.model_dump(warnings=False))
        if dataclasses.is_dataclass(type(value)):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, SimpleNamespace):
            return vars(value)
        return value if _is_container(value) else self._give_up(value, safe_repr)

    def item(self, place: Any, value: Any) -> Any:
        """The plain form of a container's item. `place` is its plain key, or its index as text."""
        return self.walk(value)

    def key(self, value: Any) -> Any:
        """The plain form of a dict's key or a set's member, which must be hashable."""
        try:
            hash(plain := self.walk(value))
        except TypeError:
            return self._give_up(value, safe_repr)
        return plain

    def _copy(self, content: Any, source: Any) -> Any:
        if id(source) in self._seen:
            self._repeats -= len(content)
            if self._repeats < 0:
                return self._give_up(source, brief)
        self._seen[id(source)] = source
        if isinstance(content, dict | Mapping):
            result: dict[Any, Any] = {}
            for key, item in content.items():
                if (name := key if type(key) is str else self.key(key)) in result:
                    if self._only:
                        return source
                    name = safe_repr(key)
                result[name] = item if type(item) in _SCALARS else self.item(name, item)
            return result
        other = set if isinstance(content, Set) and not isinstance(content, MappingView) else list
        base = next((base for base in COLLECTIONS if isinstance(content, base)), other)
        if base in (set, frozenset):
            return base(map(self.key, content))
        return base(self.item(str(index), item) for index, item in enumerate(content))

    def _give_up(self, value: Any, show: Callable[[Any], str]) -> Any:
        return value if self._only else show(value)


def _is_container(value: Any) -> bool:
    return type(value) in _CONTAINERS or (
        isinstance(value, Mapping | Sequence | Set | ValuesView)
        and not isinstance(value, str | bytes | bytearray)
    )


def _stands_for(value: Any) -> Any:
    """The number, text or list that another library's object wraps; else the object itself."""
    if isinstance(value, UserString):
        return value.data
    if isinstance(value, memoryview):
        return value.tobytes()
    if isinstance(value, range) and len(value) > _RANGE_MOST:  # As a list, it would be huge.
        return repr(value)
    # As a list, a table would lose its labels.
    if hasattr(value, "__array__") and hasattr(value, "to_dict"):
        return value.to_dict()
    if (time_type := getattr(getattr(value, "dtype", None), "kind", None)) in ("M", "m"):
        value = value.astype(f"{time_type}8[us]")  # In nanoseconds, it would come out as an int.
    if hasattr(type(value), "tolist") and type(plain := value.tolist()) is not type(value):
        return plain
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and float(value) == value:
        return float(value)
    return value
