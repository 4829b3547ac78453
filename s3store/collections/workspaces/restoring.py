"""Writing a snapshot into a local folder: first a plan that changes nothing, then the writes."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from s3store import calls
from s3store.collections.files import Progress
from s3store.collections.workspaces import packs, paths, tree
from s3store.collections.workspaces.folder import (
    Folder,
    Found,
    Selection,
    is_executable,
    kind_of,
    sha256_of,
)
from s3store.collections.workspaces.tree import Entry, Tree
from s3store.errors import ConflictError
from s3store.journal.view import View

_Plan = dict[str, os.stat_result | None]
"""The paths to write, each folder before its content, with what is there now."""

_NAMED = 5


class Restore:
    """One attempt at a restore. A further attempt skips the files that this one has written."""

    def __init__(
        self,
        folder: Folder,
        selection: Selection,
        overwrite: bool,
        delete: bool,
        progress: Progress,
    ) -> None:
        self._folder, self._selection, self._progress = folder, selection, progress
        self._overwrite, self._delete = overwrite, delete
        selected = self._selected().items()
        self._deletable = {p: kind for p, kind in selected if kind != "file" or self._can_read(p)}

    def write(self, view: View, wanted: Tree, written: list[str]) -> None:
        """Give the folder all that the tree has, and add each file and link to `written`."""
        tree.check_shape(view, wanted)
        plan = self._plan(wanted)
        files = {path: wanted[path] for path in plan if wanted[path].kind == "file"}
        for path, old in plan.items():
            if wanted[path].kind == "folder":
                self._make_folder(path, old)
            elif wanted[path].kind == "link":
                with self._replacing(path, old) as (folder, name):
                    os.symlink(paths.encode(wanted[path].target), name, dir_fd=folder)
                written.append(path)
        done, total = 0, sum(entry.size for entry in files.values())
        for path, chunks in packs.read(view, files):
            calls.current().check()
            self._write_file(path, plan[path], files[path], chunks)
            written.append(path)
            if self._progress:
                self._progress(done := done + files[path].size, total)

    def delete_others(self, wanted: Tree) -> list[str]:
        """If asked to, delete what the tree lacks. Returns the files and links among that.

        Whatever a snapshot would leave out stays, by the `.gitignore` files of before or of now.
        """
        replaced = {path for path, entry in wanted.items() if entry.kind != "folder"}
        deleted = [  # These went with a folder whose place a file or a link has taken.
            path
            for path, kind in self._deletable.items()
            if kind != "folder" and not replaced.isdisjoint(paths.parents(path))
        ]
        for path, kind in sorted(self._selected().items(), reverse=True):
            if path in wanted or path not in self._deletable:
                continue
            folder, name = self._folder.locate(path)
            if kind != "folder":
                os.unlink(name, dir_fd=folder)
                deleted.append(path)
            else:
                with suppress(OSError):  # It still holds something that must stay.
                    os.rmdir(name, dir_fd=folder)
        return sorted(deleted)

    def _selected(self) -> dict[str, str]:
        walked = self._folder.walk(self._selection) if self._delete else ()
        return {item.path: item.kind for item in walked if isinstance(item, Found)}

    def _can_read(self, path: str) -> bool:
        with suppress(OSError), self._folder.reading(path):
            return True
        return False

    def _plan(self, wanted: Tree) -> _Plan:
        """What to write. Raises `ConflictError` if that would destroy more than was allowed."""
        plan: _Plan = {}
        refused, seen = [], dict[tuple[int, int], str]()
        for path in sorted(wanted):
            old = None if paths.parent(path) in plan else self._folder.status(path)
            if old and (old.st_nlink == 1 or kind_of(old) == "folder"):
                other = seen.setdefault((old.st_dev, old.st_ino), path)
                if other != path:
                    raise ConflictError(f"This file system takes {other!r} and {path!r} for one.")
            if old is None or not self._is_alike(path, old, wanted[path]):
                plan[path] = old
                if old and not (self._overwrite and self._may_remove(path, old)):
                    refused.append(path)
        if refused:
            more = f" and {len(refused) - _NAMED:,} more" if len(refused) > _NAMED else ""
            advice = (
                "A folder is replaced only with delete too, and if nothing in it is left out"
                if self._overwrite
                else "Restore with overwrite to replace that work"
            )
            raise ConflictError(
                f"The folder {self._folder.path!r} differs from the snapshot at "
                f"{', '.join(map(repr, refused[:_NAMED]))}{more}. Nothing was changed. {advice}."
            )
        return plan

    def _is_alike(self, path: str, old: os.stat_result, entry: Entry) -> bool:
        if kind_of(old) != entry.kind:
            return False
        if entry.kind != "file":
            return entry.kind == "folder" or self._folder.target(path) == entry.target
        if (old.st_size, is_executable(old)) != (entry.size, entry.executable):
            return False
        with self._folder.reading(path) as (file, _):
            return sha256_of(file, entry.size) == entry.sha256

    def _may_remove(self, path: str, old: os.stat_result) -> bool:
        """Whether what is at the path may go: anything but a folder with content that must stay."""
        waiting = [path] if kind_of(old) == "folder" else []
        while waiting:
            inner = self._folder.list(waiting.pop())
            if not inner.keys() <= self._deletable.keys():
                return False
            waiting += [path for path, status in inner.items() if kind_of(status) == "folder"]
        return True

    def _make_folder(self, path: str, old: os.stat_result | None) -> None:
        self._check_unchanged(path, old)
        folder, name = self._folder.locate(path)
        if old:
            os.unlink(name, dir_fd=folder)
        os.mkdir(name, dir_fd=folder)

    def _write_file(
        self, path: str, old: os.stat_result | None, entry: Entry, chunks: Iterable[bytes]
    ) -> None:
        with self._replacing(path, old) as (folder, name):
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if entry.executable else 0o666
            with open(os.open(name, flags, mode, dir_fd=folder), "wb") as file:
                if old and kind_of(old) == "file":  # A private file stays private.
                    mode = old.st_mode & 0o666
                    runners = (mode & 0o444) >> 2 | stat.S_IXUSR if entry.executable else 0
                    os.fchmod(file.fileno(), mode | runners)
                file.writelines(chunks)

    @contextmanager
    def _replacing(self, path: str, old: os.stat_result | None) -> Iterator[tuple[int, bytes]]:
        """Gives a new name to write, and renames that to the path.

        So a file appears whole or not at all, and none is written through a link, hard or symbolic.
        """
        folder, name = self._folder.locate(path)
        temporary = f".s3store-{secrets.token_hex(8)}".encode()
        try:
            yield folder, temporary
            self._check_unchanged(path, old)
            if old and kind_of(old) == "folder":
                shutil.rmtree(os.fsdecode(name), dir_fd=folder)
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise

    def _check_unchanged(self, path: str, old: os.stat_result | None) -> None:
        if _identity(self._folder.status(path)) != _identity(old):
            raise ConflictError(
                f"{path!r} changed during the restore, or this file system takes it for another "
                "of the snapshot's names. It was left as it is, and the restore has stopped."
            )


def _identity(status: os.stat_result | None) -> object:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)
