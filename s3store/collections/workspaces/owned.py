"""A workspace's part in what is done to its whole conversation: fork, check, export and search."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from s3store import codec
from s3store.buckets.base import Missing
from s3store.collections import _moments, _slices, searchable, tables
from s3store.collections._moments import Moment
from s3store.collections.kinds import Rows, columns
from s3store.collections.workspaces import history, packs, tree
from s3store.collections.workspaces.tree import Tree
from s3store.errors import CorruptError
from s3store.journal import blobs
from s3store.journal.draft import Draft
from s3store.journal.view import View

_SLICE_BYTES = 8 * 2**20


def workspace_copier(
    source: View, when: Moment, positions: Sequence[int]
) -> Callable[[Draft], None]:
    """A change that gives a new conversation the workspace of a moment, with its history.

    `positions` are those, in the source, of the messages that the new conversation gets.
    """
    if not (snapshots := history.until(source, when)):
        return lambda draft: None
    id = snapshots[-1].row.key
    entries = history.tree_of(source, id)
    undo = source[history.UNDO].rows(0, history.undo_row(source, id).position + 1)
    needed = sorted(packs.rows(source, history.packs_of(source, entries, undo)).values())

    def copy(draft: Draft) -> None:
        for row in blobs.adopt(draft, source, needed):
            draft[packs.SECTION].append(row.key, row.value, row.objects)
        for path, entry in entries.items():
            draft[tree.SECTION].append(path, codec.dumps(entry.stored()))
        for row in undo:
            draft[history.UNDO].append(row.key, row.value)
        for row, fields in snapshots:
            bookmarks = {"after": fields["after"], "first": fields.get("first")}
            moved = {name: _moments.renumbered(m, positions) for name, m in bookmarks.items() if m}
            draft[history.SNAPSHOTS].append(row.key, history.rewritten(source, row, **moved))

    return copy


def verify_workspace(view: View) -> None:
    """Raise `CorruptError` unless the tree is whole, and every snapshot has its packs."""
    try:
        with suppress(Missing):
            tree.check_shape(view, entries := tree.read(view))
            undo = view[history.UNDO].rows()
            if [row.key for row in undo] != [saved.row.key for saved in history.every(view)]:
                raise CorruptError(view.address.head, "its workspace has lost part of a snapshot")
            packs.rows(view, history.packs_of(view, entries, undo))
    except CorruptError as damage:
        if damage.key == view.address.head:  # The check of every journal reports its segments.
            raise


def workspace_rows(view: View) -> Rows:
    """The rows that `export` writes for the present files and for the snapshots."""
    owner = {"conversation_id": view.id}
    for path, entry in sorted(tree.read(view).items()):
        if entry.kind != "folder":
            yield "files", owner | columns(entry.info(path))
    for saved in history.every(view):
        fields = columns(saved.public())
        del fields["left_out"]
        yield "snapshots", owner | fields


def workspace_slices(view: View) -> Iterator[tables.Slice]:
    """The present files, in slices of those that lie together in a pack.

    So one request fetches a slice's text, and an edit leaves most slices as they were.
    """
    by_pack: dict[str, Tree] = defaultdict(dict)
    for path, entry in sorted(tree.read(view).items(), key=lambda item: (item[1].pieces[:1], item)):
        if entry.kind != "folder":
            by_pack[entry.pieces[0][0] if entry.pieces else ""][path] = entry
    for pack, entries in by_pack.items():
        for number, group in enumerate(_groups(entries)):
            name, items = f"{tables.FILES}/{pack}/{number}", partial(_items, view, group)
            yield tables.Slice(name, tables.digest(group), items, has_blob=True)


def _groups(entries: Tree) -> Iterator[Tree]:
    """Each group fits in memory, unless it is one large file."""
    group: Tree = {}
    size = 0
    for path, entry in entries.items():
        if group and (len(group) == tables.SPAN or size + entry.size > _SLICE_BYTES):
            yield group
            group, size = {}, 0
        group[path], size = entry, size + entry.size
    yield group


def _items(view: View, group: Tree) -> list[tables.Item]:
    files = {path: entry for path, entry in group.items() if entry.size}

    @cache
    def fetched() -> dict[str, list[bytes]]:
        return {path: [*chunks] for path, chunks in packs.read(view, files)}

    def texts(path: str) -> Iterator[str]:
        yield path.replace("\n", " ") + "\n"
        if group[path].size > _SLICE_BYTES:
            yield from searchable.of_file(packs.read_one(view, group[path]))
        elif path in files:
            yield from searchable.of_file(fetched()[path])

    def row(path: str) -> dict[str, object]:
        fields = columns(group[path].info(path)) | {"conversation_id": view.id}
        return _slices.as_row(tables.FILES, fields | {"executable": int(group[path].executable)})

    return [
        tables.Item(tables.FILES, path, entry.updated, partial(row, path), partial(texts, path), n)
        for n, (path, entry) in enumerate(group.items())
    ]
