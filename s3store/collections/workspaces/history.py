"""A workspace's snapshots. Each stores what its commit replaced, so that the commit can be undone.

An earlier tree is built by undoing snapshots from the present one. So reading the present needs no
replay, a write stores only what it changed, and pruning deletes the oldest rows without rewriting
any others.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple, NotRequired

from pydantic import StrictStr

from s3store import codec
from s3store.collections import _moments
from s3store.collections._base import check_size
from s3store.collections._moments import Bookmark, Moment
from s3store.collections.workspaces import packs, tree
from s3store.collections.workspaces.models import WorkspaceSnapshot
from s3store.collections.workspaces.packs import Packer
from s3store.collections.workspaces.tree import Changes, Entry, StoredEntry, Tree
from s3store.errors import CorruptError, NotFoundError, TooManyError
from s3store.journal import forms, kept
from s3store.journal.draft import Draft
from s3store.journal.forms import Array, Count, Fields, Form, Many, Time
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.settings import Settings
from s3store.units import moment

SNAPSHOTS = kept.declare("snapshots", kept.BOOKKEEPING)
UNDO = kept.declare("file_undo", kept.BOOKKEEPING)


class _StoredSnapshot(Fields):
    created: Time
    after: Bookmark
    files: Count
    size: Count
    changed: Count
    first: NotRequired[Bookmark]
    """If earlier snapshots were pruned, the bookmark of the first that the workspace ever had."""


SNAPSHOT = Form("a snapshot of its workspace", _StoredSnapshot)
_UNDO: Form[list[tuple[str, StoredEntry | None]]] = Form(
    "a snapshot of its workspace", Many[Array[tuple[StrictStr, StoredEntry | None]]]
)


class Saved(NamedTuple):
    """One snapshot's row, and the fields in it."""

    row: Row
    fields: _StoredSnapshot

    def public(self) -> WorkspaceSnapshot:
        """The snapshot as users see it."""
        fields = self.fields
        when = fields["after"]["message"], moment(fields["created"])
        totals = fields["files"], fields["size"], fields["changed"]
        return WorkspaceSnapshot(self.row.key, *when, *totals)


def every(view: View) -> list[Saved]:
    """The snapshots, oldest first."""
    return [_saved(view, row) for row in view[SNAPSHOTS].rows()]


def latest(view: View) -> Saved | None:
    """The snapshot that is the present tree; None if nothing was ever written."""
    return next((_saved(view, row) for row in view[SNAPSHOTS].last(1)), None)


def find(view: View, id: str) -> Saved:
    """The snapshot with this id."""
    if (row := view[SNAPSHOTS].get(id)) is None:
        raise NotFoundError(f"The workspace of the {view.address} has no snapshot {id!r}.")
    return _saved(view, row)


def until(view: View, when: Moment) -> list[Saved]:
    """The snapshots that had been made at a moment. Raises `NotFoundError` if they were pruned."""
    snapshots = every(view)
    count = when.count(saved.fields["after"] for saved in snapshots)
    first = snapshots[0].fields.get("first") if snapshots else None
    if first and not count and when.count([first]):
        raise NotFoundError(
            f"The workspace of the {view.address} at the message {when.message_id!r} was pruned. "
            "Choose a later message, or fork with workspace=False."
        )
    return snapshots[:count]


def tree_of(view: View, id: str | None) -> Tree:
    """The tree as a snapshot left it. With None, as it is."""
    found = tree.read(view)
    if id is not None:
        find(view, id)
        for row in reversed(view[UNDO].rows(undo_row(view, id).position + 1)):
            for path, entry in replaced(view, row).items():
                if entry:
                    found[path] = entry
                else:
                    found.pop(path, None)
    return found


def undo_row(view: View, id: str) -> Row:
    """The row that says what a snapshot replaced, perhaps without its value."""
    if (row := view[UNDO].find(id)) is None:
        raise CorruptError(view.address.head, "its workspace has lost part of a snapshot")
    return row


def replaced(view: View, row: Row) -> Changes:
    """The changes that lead from a snapshot to the one before it."""
    pairs = _UNDO.load(view.address.head, row.value)
    return {path: fields and Entry.of(view, path, fields) for path, fields in pairs}


def packs_of(view: View, entries: Tree, undo: Iterable[Row]) -> set[str]:
    """The packs that a tree needs, and those that undoing these rows would need."""
    earlier = (entry for row in undo for entry in replaced(view, row).values())
    return packs.used_by(chain(entries.values(), earlier))


def check_limits(settings: Settings, files: int, size: int) -> None:
    """Raise a `LimitError` if a workspace may not have so many files or bytes."""
    if files > (limit := settings.workspace_max_files):
        raise TooManyError(
            f"The workspace would have more than {limit:,} files (workspace_max_files). "
            "Nothing was written.",
            limit,
        )
    check_size("A workspace", size, "workspace_max_bytes", settings.workspace_max_bytes)


def add_snapshot(draft: Draft, changes: Changes, packer: Packer, settings: Settings) -> Saved:
    """Change the tree, as a new snapshot. If it would equal the last one, return that instead."""
    old = tree.look_up(draft, changes)
    changes = {path: new for path, new in changes.items() if not tree.same(old.get(path), new)}
    last, after = latest(draft), _moments.bookmark(draft)
    if last and not changes and last.fields["after"] == after:
        return last

    files, size = (last.fields["files"], last.fields["size"]) if last else (0, 0)
    more_files = more_bytes = changed = 0
    for path, new in changes.items():
        before, now = old.get(path, tree.FOLDER), new or tree.FOLDER  # A folder counts for nothing.
        more_files += (now.kind != "folder") - (before.kind != "folder")
        more_bytes += now.size - before.size
        changed += not tree.same(before, now)
    files, size = files + more_files, size + more_bytes
    # A workspace that is over a lowered limit may still shrink.
    check_limits(settings, files if more_files > 0 else 0, size if more_bytes > 0 else 0)
    packer.attach(draft, packs.used_by(changes.values()))

    draft.facts.setdefault("created", time := draft.now())
    section = draft[tree.SECTION]
    for path, new in changes.items():
        if new:
            section.put(path, codec.dumps(new._replace(updated=time).stored()))
        else:
            section.delete(path)
    id = draft.segments.client.runtime.token()
    undo = [[path, old[path].stored() if path in old else None] for path in changes] if last else []
    draft[UNDO].append(id, codec.dumps(undo))
    fields = {"created": time, "after": after, "files": files, "size": size, "changed": changed}
    return _saved(draft, draft[SNAPSHOTS].append(id, codec.dumps(fields)))


def prune(draft: Draft, keep: int, before: float) -> int:
    """Delete the snapshots from before a time, except the last `keep`. Returns their number."""
    snapshots = every(draft)
    spare = snapshots[:-keep]
    count = next((n for n, s in enumerate(spare) if s.fields["created"] >= before), len(spare))
    if not count:
        return 0
    draft.check_not_held()
    doomed, oldest = [saved.row.key for saved in snapshots[:count]], snapshots[count].row
    draft[UNDO].look_up([*doomed, oldest.key], values=False)
    for id in doomed:
        draft[SNAPSHOTS].delete(id)
        draft[UNDO].delete(id)
    draft[UNDO].put(oldest.key, b"[]")
    first = snapshots[0].fields.get("first", snapshots[0].fields["after"])
    draft[SNAPSHOTS].put(oldest.key, rewritten(draft, oldest, first=first))

    used = packs_of(draft, tree.read(draft), draft[UNDO].rows())
    unused = [row.key for row in draft[packs.SECTION].rows(values=False) if row.key not in used]
    draft[packs.SECTION].look_up(unused, values=False)
    for id in unused:
        draft[packs.SECTION].delete(id)
    draft.wants_purge = True
    return count


def rewritten(view: View, row: Row, **bookmarks: Bookmark) -> bytes:
    """A snapshot's value with other bookmarks. Fields that this release does not know stay."""
    head = view.address.head
    return forms.dump(head, SNAPSHOT.load_tree(head, row.value) | codec.pack(bookmarks))


def _saved(view: View, row: Row) -> Saved:
    return Saved(row, SNAPSHOT.load(view.address.head, row.value))
