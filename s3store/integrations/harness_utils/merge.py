"""Three-way merges for the documents that harness-utils loads, modifies and saves with no lock.

`base` is what a writer loaded, `mine` what it saves, and `theirs` what is stored by then.
"""

from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

from s3store import codec

Document = dict[str, Any]
Merge = Callable[[Document, Document, Document, Document], Document]

_ABSENT: Any = object()


class Load:
    """A document as it was handed to a caller, against which the caller's save is compared."""

    def __init__(self, document: Document) -> None:
        self._encoded = codec.dumps(document, "data")
        self._document = document
        self._values = dict(document) if isinstance(document, dict) else {}

    def _is_source_of(self, saved: Document) -> bool:
        """Whether `saved` is the loaded dict, or was built around one of its dicts or lists."""
        return saved is self._document or any(self._is_kept(saved, key) for key in saved)

    def apply(self, saved: Document, theirs: Document, merge: Merge) -> Document:
        """The document to store when the caller saves `saved`, and `theirs` is stored by now.

        If `saved` is the loaded dict, a value that was edited in place is merged, and one that was
        assigned is stored whole. Any other dict may be a deep copy, so all of its changes are
        merged. A copy without any change can only be meant to restore the loaded values, and so
        replaces them.
        """
        base, mine = codec.loads(self._encoded), codec.loads(codec.dumps(saved, "data"))
        if not all(isinstance(side, dict) for side in (base, mine, theirs)):
            return saved
        if not self._is_source_of(saved):
            return merge(base, mine, theirs, mine if _comparable(mine) == _comparable(base) else {})
        assigned = {
            key: value
            for key, value in mine.items()
            if not self._is_kept(saved, key)
            and _comparable(value) != _comparable(base.get(key, _ABSENT))
        }
        return merge(base, mine, theirs, assigned)

    def _is_kept(self, saved: Document, key: str) -> bool:
        return isinstance(saved[key], dict | list) and saved[key] is self._values.get(key)


def merge(base: Any, mine: Any, theirs: Any) -> Any:
    """Both sides' changes: dicts by key, lists by item. Where they clash, mine wins."""
    before = _comparable(base)
    if _comparable(mine) == before:
        return theirs
    if _comparable(theirs) == before:
        return mine
    if isinstance(mine, list) and isinstance(theirs, list):
        return _merge_lists(base if isinstance(base, list) else [], mine, theirs)
    if not (isinstance(mine, dict) and isinstance(theirs, dict)):
        return mine
    sides = base if isinstance(base, dict) else {}, mine, theirs
    merged = {key: merge(*(side.get(key, _ABSENT) for side in sides)) for key in theirs | mine}
    return {key: value for key, value in merged.items() if value is not _ABSENT}


def merge_memory(base: Document, mine: Document, theirs: Document, assigned: Document) -> Document:
    """`merge`, except that the `assigned` values are stored whole."""
    return {**merge(base, mine, theirs), **assigned}


def merge_conversation(
    base: Document, mine: Document, theirs: Document, assigned: Document
) -> Document:
    """`merge_memory`, with the order and the bounds that harness-utils expects of its fields."""
    if not theirs:  # The conversation was deleted, and half a document would not load.
        return mine
    merged = merge_memory(base, mine, theirs, assigned)

    def contested(*path: str, kind: type = list) -> tuple[Any, Any, Any] | None:
        old, left, right = (_at(side, path) for side in (base, mine, theirs))
        is_usual = isinstance(left, kind) and isinstance(right, kind)
        return (old, left, right) if is_usual and left != old != right else None

    if sides := contested("updated", kind=int):
        merged["updated"] = max(sides[1:])
    if "metadata" in assigned:
        return merged
    if sides := contested("metadata", "latest_pruning_decisions"):
        merged["metadata"]["latest_pruning_decisions"] = sides[1]
    if sides := contested("metadata", "velocity", "turn_deltas"):
        velocity = merged["metadata"]["velocity"]
        deltas = sides[2] + _appended(sides[0] or [], sides[1])
        velocity["turn_deltas"] = deltas[-velocity.get("window_size", len(deltas)) :]
    if contested("metadata", "quality_history", "snapshots"):
        history = merged["metadata"]["quality_history"]
        newest_first = sorted(history["snapshots"], key=lambda s: s["timestamp"], reverse=True)
        history["snapshots"] = newest_first[: history.get("max_snapshots")]
    return merged


def _merge_lists(base: list[Any], mine: list[Any], theirs: list[Any]) -> list[Any]:
    """An item that both sides added, or both removed, counts once."""
    before, left, right = (Counter(map(_comparable, side)) for side in (base, mine, theirs))
    removed = (before - left) - (before - right)
    added = (left - before) - (right - before)

    def take(counts: Counter[bytes], item: Any) -> bool:
        counts[key := _comparable(item)] -= 1
        return counts[key] >= 0

    kept = [item for item in theirs if not take(removed, item)]
    return kept + [item for item in reversed(mine) if take(added, item)][::-1]


def _appended(old: list[Any], new: list[Any]) -> list[Any]:
    """The items that were added at the end of a list that may have lost some at its start."""
    kept = next(n for n in count(len(old), -1) if old[len(old) - n :] == new[:n])
    return new[kept:]


def _at(document: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _comparable(value: Any) -> bytes:
    """The value in a form to compare, because `1 == True` and `nan != nan`."""
    return b"" if value is _ABSENT else codec.dumps(value)
