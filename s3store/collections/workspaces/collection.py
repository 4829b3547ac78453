"""`archive.workspaces`, and all that a user can do with one workspace."""

import builtins
import hashlib
import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from math import inf
from typing import TypeVar

from s3store import names
from s3store.collections import _grep
from s3store.collections import files as local
from s3store.collections._base import Collection, as_bytes, check_count
from s3store.collections._moments import Moment
from s3store.collections.files import FilePath, Progress
from s3store.collections.workspaces import grep, history, packs, paths, tree
from s3store.collections.workspaces.capturing import capture
from s3store.collections.workspaces.folder import Folder, Selection
from s3store.collections.workspaces.models import (
    FileInfo,
    FileMatch,
    WorkspaceRestore,
    WorkspaceSnapshot,
)
from s3store.collections.workspaces.packs import PIECE, Packer
from s3store.collections.workspaces.paths import PathLike
from s3store.collections.workspaces.restoring import Restore
from s3store.collections.workspaces.tree import Changes, Entry
from s3store.errors import (
    ConflictError,
    InvalidValueError,
    NotFoundError,
    StaleError,
    TooLargeError,
)
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import parse_duration

T = TypeVar("T")
Data = bytes | bytearray | memoryview | str


class Workspaces(Collection):
    """The workspaces of an archive's conversations: `archive.workspaces`."""

    kind = "conversations"

    def open(self, conversation_id: Id) -> "Workspace":
        """The conversation's workspace. Makes no request: it exists from its first write."""
        return Workspace(self._journal(conversation_id))


class Workspace:
    """A tree of files that a conversation owns. Each write is one commit, and makes a snapshot.

    >>> import s3store
    >>> files = s3store.open("memory://workspaces").workspaces.open("c1")
    >>> first = files.write("app/[id]/page.tsx", "// TODO")
    >>> files.grep("TODO")
    [FileMatch(path='app/[id]/page.tsx', line=1, text='// TODO')]
    >>> _ = files.delete("app", recursive=True)
    >>> files.glob("**/*.tsx"), files.read("app/[id]/page.tsx", snapshot=first.id)
    ([], b'// TODO')

    A path is relative, with `/` between its names. A link is kept as a link and never followed. A
    read takes `snapshot`, the id of an earlier state, and raises `NotFoundError` if there is no
    such snapshot or file. No write changes the conversation's version. `progress`, where a method
    takes it, is called with the bytes done and the bytes in all.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._engine = journal, journal.engine

    def __repr__(self) -> str:
        return f"<Workspace of the {self._journal.address}>"

    def snapshot(
        self,
        folder: FilePath,
        *,
        ignore: Iterable[str] = (),
        gitignore: bool = True,
        base: str | None = None,
        progress: Progress = None,
    ) -> WorkspaceSnapshot:
        """Make the workspace hold what the folder does. The result's `left_out` lists the rest.

        It leaves out `.git`, special files, and what fits the folder's `.gitignore` files or the
        patterns of that form in `ignore`. What others write to other paths meanwhile stays. Given
        `base`, the snapshot that the folder began from, all that they wrote since then stays.

        Raises a `LimitError` before any upload if the folder has too many files or bytes.
        """
        selection = self._selection(ignore, gitignore)
        with closing(Folder(folder)) as opened:
            return capture(self._journal, opened, selection, _id(base), progress)

    def restore(
        self,
        folder: FilePath,
        snapshot: str | None = None,
        *,
        at: Id | None = None,
        overwrite: bool = False,
        delete: bool = False,
        ignore: Iterable[str] = (),
        progress: Progress = None,
    ) -> WorkspaceRestore:
        """Write a snapshot into a folder: the latest, the one named, or that of the message `at`.

        If something else is at one of its paths, this raises `ConflictError` and changes nothing,
        unless `overwrite` is set. With `delete`, it also removes what the snapshot lacks, except
        what `snapshot(folder, ignore=ignore)` would leave out.
        """
        if snapshot is not None and at is not None:
            raise InvalidValueError("Give snapshot or at, not both.")
        id, selection = _id(snapshot), self._selection(ignore, True)
        message_id = None if at is None else names.check_id(at, "message id")
        chosen = None

        def reader(view: View) -> WorkspaceRestore:
            nonlocal chosen  # A second attempt must go on with the same snapshot.
            saved = chosen = chosen or _choose(view, id, message_id)
            wanted = history.tree_of(view, saved.row.key)
            with closing(Folder(folder, create=True)) as opened:
                restore = Restore(opened, selection, overwrite, delete, progress)
                restore.write(view, wanted, written)
                deleted = restore.delete_others(wanted)
            return WorkspaceRestore(saved.public(), sorted(written), deleted)

        written: builtins.list[str] = []
        return self._journal.read(reader)

    def snapshots(self) -> builtins.list[WorkspaceSnapshot]:
        """The snapshots that have not been pruned, oldest first; none if nothing was written."""
        return [saved.public() for saved in self._journal.read(history.every)]

    def prune(self, *, keep: int | None = None, older_than: str | timedelta | None = None) -> int:
        """Delete old snapshots for good, with the packs that only they used. Returns their number.

        It spares the last `keep`, those younger than `older_than`, and always the latest. Raises
        `HeldError` if the conversation is on hold.
        """
        check_count("keep", keep, 1)
        if keep is None and older_than is None:
            raise InvalidValueError("Give keep or older_than, to say which snapshots stay.")
        age = timedelta(0) if older_than is None else parse_duration(older_than)

        def change(draft: Draft) -> int:
            before = -inf if age is None else draft.now() - age.total_seconds() if age else inf
            return history.prune(draft, keep or 1, before)

        return self._journal.commit(change)

    def read(
        self, path: PathLike, *, snapshot: str | None = None, max_bytes: int | None = None
    ) -> bytes:
        """A file's bytes. If it has more than `max_bytes`, this raises `TooLargeError` instead."""
        key, id = paths.check(path), _id(snapshot)
        check_count("max_bytes", max_bytes)

        def reader(view: View) -> bytes:
            entry = _file(view, key, id)
            if max_bytes is not None and entry.size > max_bytes:
                raise TooLargeError(
                    f"{key!r} has {entry.size:,} bytes, and max_bytes is {max_bytes:,}.", max_bytes
                )
            return b"".join(packs.read_one(view, entry))

        return self._journal.read(reader)

    def read_many(
        self, wanted: Iterable[PathLike], /, *, snapshot: str | None = None
    ) -> dict[str, bytes]:
        """The bytes at each of these paths that is a file, in a few requests for them all."""
        keys, id = [*map(paths.check, _several(wanted, "paths"))], _id(snapshot)

        def reader(view: View) -> dict[str, bytes]:
            files = {p: e for p, e in _look_up(view, keys, id).items() if e.kind == "file"}
            found = {path: b"".join(chunks) for path, chunks in packs.read(view, files)}
            return {path: found[path] for path in files}

        return self._journal.read(reader)

    def read_file(
        self,
        path: PathLike,
        destination: FilePath,
        *,
        snapshot: str | None = None,
        progress: Progress = None,
    ) -> FileInfo:
        """Stream a file's bytes into a local file, which appears whole or not at all."""
        key, id = paths.check(path), _id(snapshot)

        def reader(view: View) -> FileInfo:
            entry = _file(view, key, id)
            local.write(destination, packs.read_one(view, entry), entry.size, progress)
            return entry.info(key)

        return self._journal.read(reader)

    def info(self, path: PathLike, *, snapshot: str | None = None) -> FileInfo:
        """What is at a path: a file, a link or a folder."""
        key, id = paths.check(path), _id(snapshot)
        return self._journal.read(lambda view: _entry(view, key, id).info(key))

    def list(
        self, folder: PathLike = "", *, recursive: bool = False, snapshot: str | None = None
    ) -> builtins.list[FileInfo]:
        """The files, links and folders in a folder, by path. By default that is the top one."""
        key, id = "" if folder == "" else paths.check(folder), _id(snapshot)

        def reader(view: View) -> tree.Tree:
            if key and _entry(view, key, id).kind != "folder":
                raise NotFoundError(f"{key!r} in the workspace of the {view.address} is no folder.")
            return history.tree_of(view, id) if id else tree.read(view, key)

        found, prefix = self._journal.read(reader), key and f"{key}/"
        inner = (
            p for p in found if (p.startswith(prefix) if recursive else paths.parent(p) == key)
        )
        return [found[path].info(path) for path in sorted(inner)]

    def glob(self, pattern: str, *, snapshot: str | None = None) -> builtins.list[str]:
        """The paths of the files and links that fit a pattern, in order.

        `*`, `?` and `[abc]` match within a name, a leading dot too. `**` matches any number of
        folders, `{a,b}` either text, and a backslash escapes the next character.
        """
        fits, id = paths.matcher(pattern), _id(snapshot)
        found = self._journal.read(lambda view: history.tree_of(view, id))
        return sorted(p for p, entry in found.items() if entry.kind != "folder" and fits(p))

    def grep(
        self,
        pattern: str,
        *,
        glob: str | Callable[[str], bool] | None = None,
        ignore_case: bool = False,
        literal: bool = False,
        limit: int | None = None,
        snapshot: str | None = None,
    ) -> builtins.list[FileMatch]:
        """The first `limit` lines that match a regular expression, by path.

        The syntax is RE2's, which never backtracks; with `literal`, the pattern is plain text.
        `glob` chooses the files: a pattern as for `glob`, or a function of the path. Binary files
        are passed over.
        """
        compiled = _grep.compile(pattern, ignore_case=ignore_case, literal=literal)
        check_count("limit", limit)
        fits = paths.matcher("**" if glob is None else glob) if not callable(glob) else glob
        id = _id(snapshot)

        def reader(view: View) -> builtins.list[FileMatch]:
            entries = history.tree_of(view, id).items()
            files = {path: e for path, e in entries if e.kind == "file" and fits(path)}
            found = grep.matches(view, files, compiled)
            return sorted(found) if limit is None else heapq.nsmallest(limit, found)

        return self._journal.read(reader)

    def write(
        self,
        path: PathLike,
        data: Data,
        *,
        executable: bool | None = None,
        if_sha256: str | None = None,
    ) -> WorkspaceSnapshot:
        """Store or replace a file. A str is stored as UTF-8. `executable=None` keeps its mode.

        With `if_sha256`, it raises `StaleError` unless the file has that checksum, where "" stands
        for nothing at the path. It raises `ConflictError` if a folder is at the path, or a file or
        a link in the place of one of its folders.
        """
        key, body = paths.check(path), as_bytes(data, "A file")
        return self._write({key: _cut(body)}, len(body), executable, if_sha256)

    def write_many(self, files: Mapping[str, Data]) -> WorkspaceSnapshot:
        """Like `write`, for a mapping from paths to data, all in one commit."""
        if not isinstance(files, Mapping):
            raise InvalidValueError("files must be a mapping from paths to bytes or text.")
        bodies = {paths.check(path): as_bytes(data, "A file") for path, data in files.items()}
        size = sum(map(len, bodies.values()))
        return self._write({path: _cut(body) for path, body in bodies.items()}, size)

    def write_file(
        self,
        path: PathLike,
        source: FilePath,
        *,
        executable: bool | None = None,
        progress: Progress = None,
    ) -> WorkspaceSnapshot:
        """Like `write`, streaming the bytes from a local file."""
        key, size = paths.check(path), local.size_of(source)
        return self._write({key: local.read(source, size, progress)}, size, executable)

    def edit(self, path: PathLike, function: Callable[[bytes], Data]) -> WorkspaceSnapshot:
        """Replace a file's bytes by `function(bytes)`, again if someone else wrote it meanwhile."""
        for _ in self._engine.runtime.attempts(self._engine.settings.conflict_timeout):
            new = function(old := self.read(path))
            with suppress(StaleError):
                return self.write(path, new, if_sha256=hashlib.sha256(old).hexdigest())
        raise ConflictError(f"Others kept changing {path!r}. This edit was not made; try again.")

    def delete(self, path: PathLike, *, recursive: bool = False) -> WorkspaceSnapshot:
        """Remove a file, a link or a folder. Earlier snapshots keep it until they are pruned.

        Without `recursive`, a folder that is not empty raises `ConflictError`.
        """
        key = paths.check(path)

        def changes(draft: Draft) -> Changes:
            inner = tree.read(draft, key) if _entry(draft, key, None).kind == "folder" else {}
            if inner and not recursive:
                raise ConflictError(f"The folder {key!r} is not empty. Delete it with recursive.")
            return dict.fromkeys([key, *inner])

        with closing(Packer(self._engine.client)) as packer:
            return self._commit(changes, packer)

    def _write(
        self,
        contents: Mapping[str, Iterable[bytes | memoryview]],
        size: int,
        executable: bool | None = None,
        if_sha256: str | None = None,
    ) -> WorkspaceSnapshot:
        history.check_limits(self._engine.settings, len(contents), size)
        if not isinstance(executable, bool | None):
            raise InvalidValueError(f"executable must be True or False, not {executable!r:.40}.")

        def changes(draft: Draft) -> Changes:
            for path in entries if if_sha256 is not None else ():
                old = tree.look_up(draft, [path]).get(path)
                if ((old.sha256 or None) if old else "") != if_sha256:
                    raise StaleError(
                        f"{path!r} is not as this write expected. "
                        "Nothing was written; read it again and retry."
                    )
            return tree.placed(draft, entries, executable)

        with closing(Packer(self._engine.client)) as packer:
            entries = {path: packer.add(chunks) for path, chunks in contents.items()}
            return self._commit(changes, packer)

    def _commit(self, changes: Callable[[Draft], Changes], packer: Packer) -> WorkspaceSnapshot:
        add = partial(history.add_snapshot, packer=packer, settings=self._engine.settings)
        return self._journal.commit(lambda draft: add(draft, changes(draft))).public()

    def _selection(self, ignore: Iterable[str], gitignore: bool) -> Selection:
        patterns = tuple(_several(ignore, "patterns"))
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise InvalidValueError("Each pattern in ignore must be a string.")
        return Selection(gitignore, patterns, self._engine.settings.url or "")


def _id(snapshot: str | None) -> str | None:
    return None if snapshot is None else names.check_id(snapshot, "snapshot id")


def _several(items: Iterable[T], what: str) -> Iterable[T]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidValueError(f"Give a list of {what}, not a {type(items).__name__}.")
    return items


def _cut(body: bytes) -> Iterator[memoryview]:
    return (memoryview(body)[start : start + PIECE] for start in range(0, len(body), PIECE))


def _choose(view: View, id: str | None, message_id: str | None) -> history.Saved:
    if id is not None:
        return history.find(view, id)
    view.require()
    if message_id is None:
        found = history.latest(view)
    else:
        found = next(reversed(history.until(view, Moment(view, message_id))), None)
    if found is None:
        when = "" if message_id is None else f" at the message {message_id!r}"
        raise NotFoundError(f"The {view.address} has no workspace{when}.")
    return found


def _look_up(view: View, keys: list[str], id: str | None) -> tree.Tree:
    if id is None:
        return tree.look_up(view, keys)
    whole = history.tree_of(view, id)
    return {key: whole[key] for key in keys if key in whole}


def _entry(view: View, path: str, id: str | None) -> Entry:
    if (entry := _look_up(view, [path], id).get(path)) is None:
        raise NotFoundError(f"The workspace of the {view.address} has no {path!r}.")
    return entry


def _file(view: View, path: str, id: str | None) -> Entry:
    if (entry := _entry(view, path, id)).kind != "file":
        what = f"a link to {entry.target!r}" if entry.target else "a folder"
        raise NotFoundError(f"{path!r} in the workspace of the {view.address} is {what}.")
    return entry
