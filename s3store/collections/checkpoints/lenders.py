"""Finding the state or the log that already holds most of something new.

A subgraph's first state and a task's result often repeat a long list that some checkpoint has. So a
thread's facts note where its large pieces were last saved, under a checksum of one of their first
items. A note is only a hint: without it the list is stored again, and nothing else changes.
"""

from collections.abc import Collection, Container, Iterator
from typing import Any
from zlib import crc32

from s3store.codec import Tree
from s3store.journal import borrowing
from s3store.journal.documents import Ref
from s3store.journal.draft import Draft
from s3store.journal.view import View

_STATES, _LOGS = "state_lenders", "log_lenders"
_NOTES_KEPT, _PIECES_NOTED = 16, 3


def checksums(state: Tree) -> list[int]:
    """The checksums under which to note a state: one for each of its largest pieces.

    Each is that of the piece's second item, because a first item is often a heading that changes.
    """
    return [piece.checksums[:2][-1] for piece in borrowing.pieces(state)[:_PIECES_NOTED]]


def note_state(draft: Draft, checksums: Collection[int], ref: Ref) -> None:
    """Note that this state is the last to have the pieces with these checksums."""
    for checksum in checksums:
        _note(draft, _STATES, checksum, [*ref])


def find_states(view: View, tree: Tree) -> Iterator[Ref]:
    """For each of the tree's largest pieces, the last state that is known to have it too."""
    notes, found = view.facts.get(_STATES, {}), set()
    for piece in borrowing.pieces(tree) if notes else ():
        refs = [Ref(*notes[name]) for name in map(str, piece.checksums) if name in notes]
        if refs and (ref := max(refs, key=lambda ref: ref.position)) not in found:
            found.add(ref)
            yield ref


def note_log(draft: Draft, first_entry: bytes, key: str) -> None:
    """Note that the log with this key starts with this entry."""
    _note(draft, _LOGS, crc32(first_entry), key)


def find_log(view: View, first_entry: bytes) -> str | None:
    """The key of a log that was noted as starting with this entry."""
    key: str | None = view.facts.get(_LOGS, {}).get(str(crc32(first_entry)))
    return key


def keep_only(draft: Draft, positions: Collection[int]) -> None:
    """Forget the states that are not at these positions, which are about to be deleted."""
    if notes := draft.facts.get(_STATES):
        draft.facts[_STATES] = {
            m: ref for m, ref in notes.items() if Ref(*ref).position in positions
        }


def keep_only_logs(draft: Draft, keys: Container[str]) -> None:
    """Forget the logs that do not have these keys, which are about to be deleted."""
    if notes := draft.facts.get(_LOGS):
        draft.facts[_LOGS] = {checksum: key for checksum, key in notes.items() if key in keys}


def _note(draft: Draft, fact: str, checksum: int, lender: Any) -> None:
    others = [note for note in draft.facts.get(fact, {}).items() if note[0] != str(checksum)]
    draft.facts[fact] = dict([*others[1 - _NOTES_KEPT :], (str(checksum), lender)])
