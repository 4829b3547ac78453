"""What differs between two saves of a document."""

from bisect import bisect, bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from s3store import Step, codec
from s3store.readable.langgraph import CLASS, id_of
from s3store.ui import values

MOST = 30
"""How many changes are shown unless the caller says otherwise."""
_ROOM = 1500
"""How many characters each side of a change may take."""
_CONTEXT = 80
"""How many characters of a changed text are shown before the first that differs."""
_LISTED_SINGLY = 4
"""If more neighbouring items than this are added or removed, they are shown as one change."""
_ABSENT: Any = object()


class Change(NamedTuple):
    """One difference, with the old and the new value where there is one."""

    path: str
    kind: str
    """`added`, `removed`, `changed`, `appended` for text that only grew, or `written` for a value
    that was given to a delta channel."""
    old: values.Node | None
    new: values.Node | None


class Changes(NamedTuple):
    """Some changes, and whether there are more."""

    items: list[Change]
    more: bool


class _Path(NamedTuple):
    """Where a value is, such as `messages[3].content`. Changes are sorted by `order`."""

    text: str = ""
    order: tuple[int, ...] = ()

    def below(self, hop: str, rank: int) -> "_Path":
        return _Path(self.text + hop if self.text else hop.removeprefix("."), (*self.order, rank))


_Found = Iterator[tuple[_Path, str, Any, Any]]
"""Changes as they are found: each one's path, kind, old value and new value."""


def between(old: Any, new: Any, most: int = MOST) -> Changes:
    """Up to `most` changes. Fields take turns, so that one with many does not hide the rest."""
    found = [*islice(_walk(_Path(), old, new), most + 1)]
    shown = sorted(found[:most], key=lambda change: change[0].order)
    return Changes([_change(path.text, *rest) for path, *rest in shown], len(found) > most)


def of_step(step: Step, most: int = MOST) -> Changes | None:
    """What a checkpoint changed, or None if its parent is not stored."""
    if step.previous is None:
        return None
    old, new = step.previous.state, step.state
    if step.deltas:  # Few checkpoints store a delta channel's value, so its writes are shown.
        old, new = ({k: v for k, v in side.items() if k not in step.deltas} for side in (old, new))
    if "__start__" in step.nodes:  # LangGraph has only moved the input into the other channels.
        old = {name: value for name, value in old.items() if name != "__start__"}
    written = [
        _change(name, "written", _ABSENT, write[0] if _is_single(write) else write)
        for name, writes in step.deltas.items()
        for write in writes
    ]
    found = between(old, new, most)
    return Changes(written[:most] + found.items, found.more or len(written) > most)


def _walk(path: _Path, old: Any, new: Any) -> _Found:
    if type(old) is type(new) is dict and new:
        yield from _in_turn(
            _walk(path.below(f".{values.name(key)}", rank), *_sides(key, old, new))
            for rank, key in enumerate(old | new)
        )
    elif type(old) is type(new) is list and new:
        yield from _walk_lists(path, old, new)
    elif old is _ABSENT:
        yield path, "added", old, new
    elif new is _ABSENT:
        yield path, "removed", old, new
    elif _same(old, new):
        return
    elif type(old) is type(new) is str and len(old) > _CONTEXT and new.startswith(old):
        yield path, "appended", _ABSENT, new[len(old) :]
    elif type(old) is type(new) is str and (skip := _shared_characters(old, new) - _CONTEXT) > 0:
        yield path, "changed", f"…{old[skip:]}", f"…{new[skip:]}"
    else:
        yield path, "changed", old, new


def _in_turn(walks: Iterable[_Found]) -> _Found:
    """The first change of each walk, then the second of each, and so on."""
    while walks:
        unfinished = []
        for walk in walks:
            if change := next(walk, None):
                unfinished.append(walk)
                yield change
        walks = unfinished


def _sides(key: Any, old: dict[Any, Any], new: dict[Any, Any]) -> tuple[Any, Any]:
    """The old and the new value under a key.

    A decoded LangChain message leaves out its empty fields, so a field that it no longer has was
    emptied and not removed.
    """
    before, after = old.get(key, _ABSENT), new.get(key, _ABSENT)
    if after is _ABSENT and {CLASS, "type", "content"} <= new.keys():
        after = type(before)() if type(before) in (list, dict) else None
    return before, after


def _walk_lists(path: _Path, old: list[Any], new: list[Any]) -> _Found:
    """The changes in a list. A removed item has its old index, and any other its new one."""

    def alone(kind: str, items: list[Any], start: int, stop: int, rank: int) -> _Found:
        groups: list[tuple[str, Any]] = [(f"[{start}…{stop - 1}]", items[start:stop])]
        if stop - start <= _LISTED_SINGLY:
            groups = [(f"[{index}]", items[index]) for index in range(start, stop)]
        for hop, item in groups:
            sides = (_ABSENT, item) if kind == "added" else (item, _ABSENT)
            yield path.below(hop, rank), kind, *sides

    at = to = 0
    for kept_at, kept_to in [*_kept(old, new), (len(old), len(new))]:
        # An item that replaces another is shown as an edit of it, unless both have ids.
        while at < kept_at and to < kept_to and not (id_of(old[at]) and id_of(new[to])):
            yield from _walk(path.below(f"[{to}]", 2 * to + 1), old[at], new[to])
            at, to = at + 1, to + 1
        yield from alone("removed", old, at, kept_at, 2 * to)
        yield from alone("added", new, to, kept_to, 2 * to + 1)
        if kept_at < len(old) and id_of(old[kept_at]) and not _same(old[kept_at], new[kept_to]):
            below = path.below(f"[{kept_to}]", 2 * kept_to + 1)
            yield from _walk(below, old[kept_at], new[kept_to])
        at, to = kept_at + 1, kept_to + 1


def _kept(old: list[Any], new: list[Any]) -> list[tuple[int, int]]:
    """The old and the new index of each item that stayed, known by its id or else its content."""
    was, now = ([id_of(item) or codec.dumps(item) for item in side] for side in (old, new))
    unmoved = [(n, n) for n, (a, b) in enumerate(zip(was, now, strict=False)) if a == b]
    if len(unmoved) == min(len(was), len(now)):  # The list has only grown, or been cut short.
        return unmoved
    places: dict[object, deque[int]] = defaultdict(deque)
    for index, item in enumerate(was):
        places[item].append(index)
    in_turn = [(places[item].popleft(), n) for n, item in enumerate(now) if places[item]]
    # An item that repeats may be paired with the wrong copy, so three guesses are compared.
    counts = Counter(was + now)
    unique = [pair for pair in in_turn if counts[was[pair[0]]] == 2]
    guesses = unmoved, _rising(unique), _rising(in_turn)
    return max(([*_widened(pairs, was, now)] for pairs in guesses), key=len)


def _widened(
    pairs: list[tuple[int, int]], was: Sequence[object], now: Sequence[object]
) -> Iterator[tuple[int, int]]:
    """The pairs, plus the equal items at the start and the end of each gap between them."""
    at = to = 0
    for next_at, next_to in [*pairs, (len(was), len(now))]:
        start = _shared_start(was[at:next_at], now[to:next_to])
        end = _shared_start(was[at + start : next_at][::-1], now[to + start : next_to][::-1])
        yield from ((at + n, to + n) for n in range(start))
        yield from ((next_at - n, next_to - n) for n in range(end, 0, -1))
        if next_at < len(was):
            yield next_at, next_to
        at, to = next_at + 1, next_to + 1


def _rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence of the pairs in which their first numbers rise."""
    ends: list[int] = []  # For each length, the lowest pair that a subsequence so long ends with.
    previous = []
    for index, (number, _) in enumerate(pairs):
        length = bisect_left(ends, number, key=lambda end: pairs[end][0])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    found, index = [], ends[-1] if ends else -1
    while index >= 0:
        found.append(pairs[index])
        index = previous[index]
    return found[::-1]


def _is_single(write: Any) -> bool:
    return type(write) is list and len(write) == 1


def _change(path: str, kind: str, old: Any, new: Any) -> Change:
    before, after = (None if side is _ABSENT else values.tree(side, _ROOM) for side in (old, new))
    return Change(values.clip(path), kind, before, after)


def _shared_start(old: Sequence[object], new: Sequence[object]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _shared_characters(old: str, new: str) -> int:
    return bisect(range(1, len(old) + 1), False, key=lambda n: old[:n] != new[:n])


def _same(old: Any, new: Any) -> bool:
    """Unlike `==`, this tells 1 from True, and finds NaN equal to itself."""
    if type(old) is type(new) and type(old) in (str, int, bool, bytes):
        return bool(old == new)
    return codec.dumps(old) == codec.dumps(new)
