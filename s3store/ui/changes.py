"""What differs between two saves of a document."""

from bisect import bisect
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from s3store import codec
from s3store.ui import values

MOST, _ROOM, _CONTEXT = 30, 1500, 80
_ABSENT: Any = object()


class Change(NamedTuple):
    path: str
    kind: str
    """`added`, `removed`, `changed`, or `appended` for text that only grew."""
    old: values.Node | None
    new: values.Node | None


class Changes(NamedTuple):
    items: list[Change]
    more: bool


def between(old: Any, new: Any) -> Changes:
    found = [*islice(_walk("", old, new), MOST + 1)]
    return Changes(found[:MOST], len(found) > MOST)


def _walk(path: str, old: Any, new: Any) -> Iterator[Change]:
    if type(old) is type(new) is dict:
        for key in old | new:
            below = f"{path}.{values.name(key)}" if path else values.name(key)
            yield from _walk(below, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif type(old) is type(new) is list:
        start = end = 0
        if len(old) != len(new):  # Without this, one insertion changes every item after it.
            start = _common(old, new)
            end = _common(old[start:][::-1], new[start:][::-1])
        rests = old[start : len(old) - end], new[start : len(new) - end]
        for index, pair in enumerate(zip_longest(*rests, fillvalue=_ABSENT), start):
            yield from _walk(f"{path}[{index}]", *pair)
    elif old is _ABSENT:
        yield _change(path, "added", old, new)
    elif new is _ABSENT:
        yield _change(path, "removed", old, new)
    elif _same(old, new):
        return
    elif type(old) is type(new) is str and len(old) > _CONTEXT and new.startswith(old):
        yield _change(path, "appended", _ABSENT, new[len(old) :])
    elif type(old) is type(new) is str and (skip := _common_text(old, new) - _CONTEXT) > 0:
        yield _change(path, "changed", f"…{old[skip:]}", f"…{new[skip:]}")
    else:
        yield _change(path, "changed", old, new)


def _change(path: str, kind: str, *sides: Any) -> Change:
    old, new = (None if side is _ABSENT else values.tree(side, _ROOM) for side in sides)
    return Change(values.clip(path), kind, old, new)


def _common(old: list[Any], new: list[Any]) -> int:
    differing = (n for n, pair in enumerate(zip(old, new, strict=False)) if not _same(*pair))
    return next(differing, min(len(old), len(new)))


def _common_text(old: str, new: str) -> int:
    return bisect(range(1, len(old) + 1), False, key=lambda n: old[:n] != new[:n])


def _same(old: Any, new: Any) -> bool:
    """Unlike `==`, this tells 1 from True, and finds NaN equal to itself."""
    if type(old) is type(new) and type(old) in (str, int, bool, bytes):
        return bool(old == new)
    return codec.dumps(old) == codec.dumps(new)
