"""Taking a snapshot of a local folder."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from s3store import calls
from s3store.collections.files import Progress
from s3store.collections.workspaces import history, paths, tree
from s3store.collections.workspaces.folder import (
    Folder,
    Found,
    Selection,
    chunks_of,
    is_executable,
    reason_for,
    sha256_of,
)
from s3store.collections.workspaces.models import LeftOut, Reason, WorkspaceSnapshot
from s3store.collections.workspaces.packs import Packer, PackGone
from s3store.collections.workspaces.tree import Entry, Tree
from s3store.errors import ConflictError
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.settings import Settings

_READS = 3


class _State(NamedTuple):
    """A workspace's tree, and the id of the snapshot that it is."""

    id: str | None
    tree: Tree


def capture(
    journal: Journal, folder: Folder, selection: Selection, base: str | None, progress: Progress
) -> WorkspaceSnapshot:
    """Commit what differs between the folder and the snapshot `base`, or else the present tree."""
    engine = journal.engine
    # The cached head tells which bytes need no upload. It may be older than this call, so the head
    # is read again meanwhile, and the commit waits for that only if the workspace has moved on.
    cached = journal.peek(_state)
    known = guess = cached or journal.read(_state)
    before = guess.tree if base is None else journal.read(partial(history.tree_of, id=base))
    reread = None
    if cached and base is None:
        reread = cache(engine.runtime.start(lambda: journal.read(partial(_state, unless=guess))))
    found, left_out = _listing(folder, selection, engine.settings)

    def change(packer: Packer, local: Tree, missed: list[LeftOut], draft: Draft) -> history.Saved:
        present = _state(draft, unless=guess)
        began = reread().tree if reread and present is not guess else before
        changes = tree.merged(began, local | _spared(began, local, missed), present.tree)
        return history.add_snapshot(draft, changes, packer, engine.settings)

    for _ in engine.runtime.attempts(engine.settings.conflict_timeout):
        with closing(Packer(engine.client)) as packer, suppress(PackGone):
            local, missed = _read(folder, found, known.tree, packer, progress)
            missed = sorted([*left_out, *missed])
            saved = journal.commit(partial(change, packer, local, missed))
            return replace(saved.public(), left_out=missed)
        known = journal.read(_state)
    raise ConflictError(f"Others kept pruning the workspace of the {journal.address}. Try again.")


def _state(view: View, unless: _State | None = None) -> _State:
    """The view's tree. If `unless` is of the same snapshot, that saves reading it."""
    id = last.row.key if (last := history.latest(view)) else None
    return unless if unless and unless.id == id else _State(id, tree.read(view))


def _listing(
    folder: Folder, selection: Selection, settings: Settings
) -> tuple[list[Found], list[LeftOut]]:
    """What to take and what to leave. It stops at the limits, before any file is read."""
    found, left_out, files = [], [], 0
    for item in folder.walk(selection):
        if isinstance(item, LeftOut):
            left_out.append(item)
        else:
            found.append(item)
            history.check_limits(settings, files := files + (item.kind != "folder"), 0)
    history.check_limits(settings, files, sum(item.size for item in found))
    return found, left_out


def _read(
    folder: Folder, found: list[Found], known: Tree, packer: Packer, progress: Progress
) -> tuple[Tree, list[LeftOut]]:
    """The entries for what was found, with the bytes packed that `known` does not have."""
    contents = {entry.sha256: entry for entry in known.values()}
    readers: dict[str, Callable[[str], Entry | Reason]] = {
        "folder": lambda path: tree.FOLDER,
        "link": lambda path: Entry("link", target=folder.target(path)),
        "file": partial(_read_file, folder, contents, packer),
    }
    local, missed, done, total = {}, [], 0, sum(item.size for item in found)
    for path, kind, size in found:
        calls.current().check()
        try:
            entry = readers[kind](path)
        except OSError as error:  # A vanished file may have been moved, so it is not dropped.
            if error.filename is None:  # Such as a full disk under the packer's temporary file.
                raise
            entry = reason_for(error)
        if isinstance(entry, Entry):
            local[path] = entry
        else:
            missed.append(LeftOut(path, entry))
        if progress:
            progress(done := done + size, total)
    return local, missed


def _read_file(
    folder: Folder, contents: dict[str, Entry], packer: Packer, path: str
) -> Entry | Reason:
    """A file's entry. New bytes count only if two reads agree, so that no torn file is stored.

    Both reads stop at the size that the file had at first, so one that only grows is no trouble.
    """
    for _ in range(_READS):
        with folder.reading(path) as (file, status):
            sha256 = sha256_of(file, status.st_size)
            entry = contents.get(sha256) or packer.add(chunks_of(file, status.st_size))
        if (entry.sha256, entry.size) == (sha256, status.st_size):
            contents[sha256] = entry
            return entry._replace(executable=is_executable(status))
    return "changing"


def _spared(before: Tree, local: Tree, missed: list[LeftOut]) -> Tree:
    """The earlier entries at and within the paths that could not be read."""
    unread = {path for path, reason in missed if reason in ("unreadable", "changing")}
    folders = {path for path in unread if path in local}

    def is_spared(path: str, entry: Entry) -> bool:
        if path in unread:
            return path not in folders and entry.kind != "folder"
        return not folders.isdisjoint(paths.parents(path))

    return {path: e for path, e in before.items() if is_spared(path, e)} if unread else {}
