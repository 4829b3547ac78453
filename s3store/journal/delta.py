"""Structural patches between trees.

    []                          no change
    ["=", tree]                 a new value
    ["text", length, suffix]    text appended to a string of that length
    ["dict", key, step, ...]    a step is a patch, null (remove) or "end" (move to the end)
    ["list", step, ...]         a step is n (keep), -n (drop), ["+", item, ...] or an item's patch

A patch nests one level for each level of the tree, and can use each old item only once, so a
result is never larger than its tree and its patches together.
"""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from s3store.codec import Tree, dump_tree

Patch: TypeAlias = Tree
_Matches: TypeAlias = list[tuple[int, int]]  # Rising pairs of an old and a new position.
_SLICE = 64


class MisfitError(ValueError):
    """A patch is malformed, or was not made for the tree that it is applied to."""


def diff(old: Tree, new: Tree) -> Patch:
    """The patch that turns `old` into exactly `new`: `[]` if they are the same."""
    patch = _diff(old, new)
    size = len(dump_tree(patch))
    if size > 64 and not _exceeds(new, size):
        return ["=", new]
    return patch


def _exceeds(tree: Tree, size: int) -> bool:
    """Whether the tree's JSON is longer than `size`, reading as little of it as will tell."""
    stack, seen = [tree], 0
    for _ in range(100):
        item = stack.pop()
        if type(item) in (str, list, dict):
            seen += len(item)
            if seen > size:
                return True
            if type(item) is not str:
                stack.extend(item.values() if type(item) is dict else item)
        if not stack:
            break
    return len(dump_tree(tree)) > size


def _same(old: Tree, new: Tree) -> bool:
    # == rules most out at once, but is blind to 1 against 1.0 or True, -0.0 and key order.
    if old is new or old != new:
        return old is new
    if type(old) is list:  # In slices, so that a long list needs no large buffer.
        slices = (slice(at, at + _SLICE) for at in range(0, len(old), _SLICE))
        return all(dump_tree(old[some]) == dump_tree(new[some]) for some in slices)
    return type(old) is str or dump_tree(old) == dump_tree(new)


def _diff(old: Tree, new: Tree) -> Patch:
    if _same(old, new):
        return []
    if type(old) is type(new) and old and new:
        if type(new) is dict and not old.keys().isdisjoint(new):
            return _diff_dict(old, new)
        if type(new) is list:
            return _diff_list(old, new)
        if type(new) is str and len(old) > 8 and new.startswith(old):
            return ["text", len(old), new[len(old) :]]
    return ["=", new]


def _diff_dict(old: dict[str, Tree], new: dict[str, Tree]) -> Patch:
    patch: list[Any] = ["dict"]
    for key in old:
        if key not in new:
            patch += key, None
    ahead = iter(old)
    for key, item in new.items():
        # A miss exhausts the iterator, so every later key moves to the end.
        in_order = key in ahead
        if key not in old:
            patch += key, ["=", item]
            continue
        if not in_order:
            patch += key, "end"
        if change := _diff(old[key], item):
            patch += key, change
    return patch


def _diff_list(old: list[Tree], new: list[Tree]) -> Patch:
    if len(new) > len(old) and _same(old, new[: len(old)]):
        return ["list", len(old), ["+", *new[len(old) :]]]
    before, after = _prints(old), _prints(new)
    patch: list[Any] = ["list"]

    def count(n: int) -> None:
        if type(patch[-1]) is int and patch[-1] * n > 0:
            patch[-1] += n
        elif n:
            patch.append(n)

    def replace(drop: int, items: list[Tree]) -> None:
        count(-drop)
        if items:
            patch.append(["+", *items])

    i = j = 0
    for stop_i, stop_j in [*_align(before, after), (len(old), len(new))]:
        if (i, j) != (stop_i, stop_j):
            # Between two matches, items that face each other may be edits of one another.
            for x, y in zip(range(i, stop_i), range(j, stop_j), strict=False):
                change = _diff(old[x], new[y])
                if not change or change[0] != "=":
                    replace(x - i, new[j:y])
                    patch.append(change or 1)
                    i, j = x + 1, y + 1
            replace(stop_i - i, new[j:stop_j])
        if stop_i < len(old):
            count(1)
        i, j = stop_i + 1, stop_j + 1
    return patch if len(dump_tree(patch)) < sum(map(len, after)) + len(new) + 8 else ["=", new]


def _prints(items: list[Tree]) -> list[bytes]:
    # Copied, because each result of orjson holds on to a buffer of a kilobyte or more.
    return [memoryview(dump_tree(item)).tobytes() for item in items]


def _align(old: list[bytes], new: list[bytes], anchor: bool = True) -> _Matches:
    """Match equal items: the common ends, and between them the best of three linear guesses."""
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while head + tail < most and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    best: _Matches = []
    if a and b:
        in_place = [(i, i) for i in range(min(len(a), len(b))) if a[i] == b[i]]
        guesses = [in_place, _slide(a, b), _anchor(a, b) if anchor else []]
        best = max(guesses, key=lambda matches: sum(len(a[i]) for i, _ in matches))
    return [
        *((i, i) for i in range(head)),
        *((head + i, head + j) for i, j in best),
        *((len(old) - n, len(new) - n) for n in range(tail, 0, -1)),
    ]


def _slide(old: list[bytes], new: list[bytes]) -> _Matches:
    """The longest start of `new` found anywhere in `old`, by Knuth-Morris-Pratt."""
    items = [*new, b"", *old]  # No item is empty, so no match crosses the middle.
    borders, n = [0], 0
    for item in items[1:]:
        while n and item != items[n]:
            n = borders[n - 1]
        n += item == items[n]
        borders.append(n)
    ends = borders[len(new) + 1 :]
    length = max(ends)
    start = ends.index(length) + 1 - length
    return [(start + j, j) for j in range(length)]


def _anchor(old: list[bytes], new: list[bytes]) -> _Matches:
    """Patience diff: the longest rising run of items unique on both sides, then the gaps."""
    in_old, in_new = Counter(old), Counter(new)
    unique = {item: i for i, item in enumerate(old) if in_old[item] == 1 == in_new.get(item)}
    tops: list[int] = []
    runs: list[Any] = [None]  # For each length, a linked list of (i, j, the run before).
    for j, item in enumerate(new):
        if (i := unique.get(item)) is not None:
            pile = bisect_left(tops, i)
            tops[pile : pile + 1] = [i]
            runs[pile + 1 : pile + 2] = [(i, j, runs[pile])]
    if not tops:
        return []
    matches: _Matches = []
    run, stop_i, stop_j = runs[-1], len(old), len(new)
    while stop_i >= 0:
        i, j, run = run or (-1, -1, None)
        if i + 1 < stop_i and j + 1 < stop_j:
            gap = _align(old[i + 1 : stop_i], new[j + 1 : stop_j], anchor=False)
            matches += [(i + 1 + x, j + 1 + y) for x, y in reversed(gap)]
        matches.append((i, j))
        stop_i, stop_j = i, j
    return matches[-2::-1]


def apply(tree: Tree, patches: Sequence[Patch]) -> Tree:
    """The tree after each patch in turn. Raises `MisfitError` if one does not fit.

    Nothing is changed in place; the result shares subtrees with the inputs. The patches of a
    child are gathered and applied together, so each container is copied once for them all.
    """
    try:
        return _apply(tree, patches)
    except RecursionError:
        raise MisfitError("a patch is nested too deeply") from None


def _check(condition: bool) -> None:
    if not condition:
        raise MisfitError("a patch does not fit its document")


def _is_new_value(patch: Patch) -> bool:
    return type(patch) is list and len(patch) == 2 and patch[0] == "="


def _apply(tree: Tree, patches: Sequence[Patch]) -> Tree:
    edits: list[Patch] = []
    for patch in patches:
        _check(type(patch) is list)
        if len(patch) == 2 and patch[0] == "=":
            tree, edits = patch[1], []
        elif patch:
            edits.append(patch)
    if not edits:
        return tree
    if type(tree) is str:
        return _apply_text(tree, edits)
    if type(tree) is dict:
        return _apply_dict(tree, edits)
    _check(type(tree) is list)
    return _apply_list(tree, edits)


def _apply_text(text: str, patches: list[Patch]) -> str:
    pieces, length = [text], len(text)
    for patch in patches:
        _check(len(patch) == 3)
        kind, expected, suffix = patch
        _check(kind == "text" and expected == length and type(suffix) is str)
        pieces.append(suffix)
        length += len(suffix)
    return "".join(pieces)


def _apply_dict(tree: dict[str, Tree], patches: list[Patch]) -> Tree:
    result = tree.copy()
    pending: dict[str, list[Patch]] = {}
    for patch in patches:
        _check(patch[0] == "dict" and len(patch) % 2 == 1)
        for key, step in zip(patch[1::2], patch[2::2], strict=True):
            _check(type(key) is str and (key in result or _is_new_value(step)))
            if step is None:
                del result[key]
                pending.pop(key, None)
            elif step == "end":
                result[key] = result.pop(key)
            else:
                result.setdefault(key, None)
                pending.setdefault(key, []).append(step)
    for key, steps in pending.items():
        result[key] = _apply(result[key], steps)
    return result


@dataclass(slots=True)
class _Edited:
    item: Tree
    patches: list[Patch]


def _apply_list(tree: list[Tree], patches: list[Patch]) -> Tree:
    # A ring, turned so that the place of the last change is at its ends. A change costs its
    # distance from the one before, which is nothing for appends and for a sliding window.
    ring, turned = deque(tree), 0
    for patch in patches:
        _check(patch[0] == "list")
        at = 0
        for step in patch[1:]:
            if type(step) is int and step > 0:
                at += step
                continue
            _check(at <= len(ring))
            ring.rotate(turned - at)
            if type(step) is int:
                _check(0 < -step <= len(ring) - at)
                for _ in range(-step):
                    ring.popleft()
            elif type(step) is list and step and step[0] == "+":
                ring.extend(step[1:])
                at += len(step) - 1
            else:
                _check(at < len(ring) and step != [])
                item = ring.popleft()
                edited = item if type(item) is _Edited else _Edited(item, [])
                edited.patches.append(step)
                ring.append(edited)
                at += 1
            turned = at
        _check(at == len(ring))
    ring.rotate(turned)
    return [_apply(x.item, x.patches) if type(x) is _Edited else x for x in ring]
