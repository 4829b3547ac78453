"""A workspace's present tree: one row for each file, link and folder, under its path.

Every folder around an entry has an entry too, so a write finds what is in its way by looking up a
few keys, and empty folders are kept.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NotRequired

from pydantic import StrictStr

from s3store.collections.workspaces import paths
from s3store.collections.workspaces.models import FileInfo, Kind
from s3store.errors import ConflictError, CorruptError
from s3store.journal import kept
from s3store.journal.forms import Array, Count, Fields, Form, Many, Time
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.units import moment

# A hold need keep nothing of a workspace: snapshots have every version, and it forbids pruning.
SECTION = kept.declare("files", kept.BOOKKEEPING)

Piece = tuple[str, int, int]
"""Where one frame of a file is: the id of a pack, and the frame's start and length in it."""


class StoredEntry(Fields):
    """The value of a row of the tree."""

    kind: Kind
    updated: Time
    size: NotRequired[Count]
    sha256: NotRequired[str]
    pieces: NotRequired[Many[Array[tuple[StrictStr, Count, Count]]]]
    executable: NotRequired[bool]
    target: NotRequired[str]


_ENTRY = Form("a file of its workspace", StoredEntry)


class Entry(NamedTuple):
    """What is at one path."""

    kind: Kind
    updated: float = 0.0
    size: int = 0
    sha256: str = ""
    pieces: tuple[Piece, ...] = ()
    executable: bool = False
    target: str = ""

    @classmethod
    def of(cls, view: View, path: str, fields: StoredEntry) -> "Entry":
        """The entry that is stored for a path. Every stored path is validated here before use."""
        given: dict[str, Any] = {**fields, "pieces": tuple(fields.get("pieces", ()))}
        entry = cls(**given)
        if paths.fault(path) or (entry.kind == "link" and not _is_target(entry.target)):
            raise CorruptError(view.address.head, "its workspace has a path that is not valid")
        return entry

    def stored(self) -> dict[str, Any]:
        """The fields to store."""
        fields = self._asdict() | {"pieces": [*map(list, self.pieces)]}
        return {name: value for name, value in fields.items() if value or name == "updated"}

    def info(self, path: str) -> FileInfo:
        """The entry as users see it."""
        details = self.sha256 or None, self.executable, self.target or None
        return FileInfo(path, self.kind, self.size, *details, moment(self.updated))


FOLDER = Entry("folder")

Tree = dict[str, Entry]
Changes = Mapping[str, Entry | None]
"""The new entry at each path, or None where there is to be nothing."""


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries would be restored alike."""
    if one is None or other is None:
        return one is other
    return _content(one) == _content(other)


def read(view: View, folder: str = "") -> Tree:
    """Every entry, or those within a folder."""
    return _entries(view, view[SECTION].starting_with(folder and f"{folder}/"))


def look_up(view: View, wanted: Iterable[str]) -> Tree:
    """The entries at those of these paths that have one."""
    section, wanted = view[SECTION], list(wanted)
    section.look_up(wanted)
    return _entries(view, filter(None, map(section.get, wanted)))


def check_shape(view: View, tree: Tree) -> None:
    """Raise `CorruptError` unless each entry is in a folder, as opposed to a link or nothing."""
    for folder in {*map(paths.parent, tree)} - {""}:
        if not same(tree.get(folder), FOLDER):
            raise CorruptError(view.address.head, "its workspace has a file that is in no folder")


def placed(view: View, files: Tree, executable: bool | None) -> Changes:
    """The changes that add these files with their folders. With None, each keeps its mode."""
    folders = {folder for path in files for folder in paths.parents(path)}
    present = look_up(view, {*files, *folders})
    for folder in sorted(folders):
        if (kind := (files.get(folder) or present.get(folder, FOLDER)).kind) != "folder":
            raise ConflictError(f"{folder!r} is a {kind}, so nothing can be written within it.")
    changes = dict.fromkeys(sorted(folders), FOLDER)
    for path, entry in files.items():
        if (old := present.get(path, entry)).kind == "folder":
            raise ConflictError(f"{path!r} is a folder. Delete it to write a file there.")
        changes[path] = entry._replace(
            executable=old.executable if executable is None else executable
        )
    return changes


def merged(base: Tree, ours: Tree, present: Tree) -> Changes:
    """The changes that do to `present` what turned `base` into `ours`.

    What others have done since `base` stays, unless it is at a path that we changed too, or where
    a file of one side is a folder of the other.
    """
    changes: dict[str, Entry | None] = {path: None for path in base if path not in ours}
    for path, entry in ours.items():
        if not same(base.get(path), entry):
            changes |= dict.fromkeys(paths.parents(path), FOLDER) | {path: entry}
    for path in sorted(present.keys() - changes.keys()):
        if ours.get(path) == base.get(path) is None:  # Someone else has added it.
            around = [*paths.parents(path)]
            if any((changes.get(folder) or FOLDER).kind != "folder" for folder in around):
                changes[path] = None
            else:
                changes |= dict.fromkeys(around, FOLDER)
    return changes


def _entries(view: View, rows: Iterable[Row]) -> Tree:
    head = view.address.head
    return {row.key: Entry.of(view, row.key, _ENTRY.load(head, row.value)) for row in rows}


def _content(entry: Entry) -> tuple[object, ...]:
    return entry.kind, entry.sha256, entry.executable, entry.target


def _is_target(text: str) -> bool:
    try:
        return b"\0" not in paths.encode(text) and text != ""
    except UnicodeEncodeError:
        return False
