"""A conversation's workspace: its files, its snapshots, and what changed between two of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from starlette.responses import Response

from s3store import FileInfo, NotFoundError, Workspace
from s3store.archive import at_once
from s3store.ui import diffs, previews
from s3store.ui.pages._reads import outcomes, required
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import Visit

_DIFF_MAX_BYTES, _DIFF_ROWS = 2**20, 500


class Change(NamedTuple):
    """What two snapshots have at a path, where None stands for no file or link."""

    path: str
    old: FileInfo | None
    new: FileInfo | None

    @property
    def kind(self) -> str:
        """`added`, `removed` or `changed`."""
        return "changed" if self.old and self.new else "added" if self.new else "removed"


def folder(visit: Visit) -> Response:
    """One folder of a snapshot, with its subfolders first."""
    workspace, id = _open(visit)
    read_folder = partial(workspace.list, visit.query.get("path", ""), snapshot=id)
    found, history = at_once(visit.archive, read_folder, workspace.snapshots)
    found.sort(key=lambda info: info.kind != "folder")
    shown = next((s for s in reversed(history) if id in (None, s.id)), None)
    return visit.render("files", page=visit.page_of(found), snapshot=shown)


def file(visit: Visit) -> Response:
    """One file of a snapshot, with a preview."""
    path, id = visit["path"], visit.query.get("snapshot") or None
    info, read = _fetch(visit, id, previews.MAX_BYTES)
    if info.kind == "folder":
        return visit.redirect("files", conversation=visit["conversation"], path=path, snapshot=id)
    return previews.render(visit, "file", previews.File(path, info.size), read, info=info)


def latest(visit: Visit) -> Response:
    """Lead from a path in an earlier snapshot to the same in the latest, or say that it is gone."""
    owner, path = visit["conversation"], visit.query.get("path") or None
    try:
        is_file = path and visit.archive.workspaces.open(owner).info(path).kind != "folder"
    except NotFoundError:
        return visit.redirect("files", conversation=owner, gone=path)
    return visit.redirect("file" if is_file else "files", conversation=owner, path=path)


def download(visit: Visit) -> Response:
    """The bytes of one file of a snapshot."""
    workspace, id = _open(visit)

    def fetch(destination: Path) -> tuple[str, str]:
        info = workspace.read_file(visit["path"], destination, snapshot=id)
        return info.path, previews.File(info.path, info.size).served_as

    return spooled(fetch)


def snapshots(visit: Visit) -> Response:
    """The list of snapshots, newest first."""
    history = _open(visit)[0].snapshots()
    return visit.render("snapshots", page=visit.page_of(history[::-1]))


def changes(visit: Visit) -> Response:
    """The files that differ between the snapshots `base` and `snapshot`, or the last two."""
    workspace, id = _open(visit)
    history = {snapshot.id: snapshot for snapshot in workspace.snapshots()}
    if not history:
        raise NotFoundError(f"The conversation {visit['conversation']!r} has no workspace.")
    id = id or [*history][-1]
    base = visit.query.get("base") or dict(zip([*history][1:], history, strict=False)).get(id)

    def tree(snapshot: str | None) -> dict[str, FileInfo]:
        found = workspace.list(recursive=True, snapshot=snapshot) if snapshot else []
        return {info.path: info for info in found if info.kind != "folder"}

    old, new = at_once(visit.archive, partial(tree, base), partial(tree, id))
    both = (Change(path, old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys()))
    found = [change for change in both if _content(change.old) != _content(change.new)]
    visit.query["snapshot"] = id
    return visit.render(
        "file_changes",
        page=visit.page_of(found),
        total=len(found),
        base=history[base] if base else None,
        snapshot=history[id],
    )


def diff(visit: Visit) -> Response:
    """The lines of one file that differ between `base`, if there is one, and `snapshot`."""
    path, ids = visit["path"], (visit.query.get("base"), visit["snapshot"])
    (old, old_text), (new, new_text), history = at_once(
        visit.archive, *(partial(_side, visit, id) for id in ids), _open(visit)[0].snapshots
    )
    if lost := {*filter(None, ids)} - {snapshot.id for snapshot in history}:
        raise NotFoundError(f"There is no snapshot {min(lost)!r}. It may have been pruned.")
    if not (old or new):
        raise NotFoundError(f"Neither snapshot has a file {path!r}.")
    rows = None if old_text is None or new_text is None else diffs.rows(old_text, new_text)
    change, start = Change(path, old, new), visit.number("row")
    return visit.render("file_diff", change=change, rows=rows, start=start, step=_DIFF_ROWS)


def _open(visit: Visit) -> tuple[Workspace, str | None]:
    """The workspace and the snapshot that the address names."""
    return visit.archive.workspaces.open(visit["conversation"]), visit.query.get("snapshot") or None


def _fetch(visit: Visit, id: str | None, max_bytes: int) -> tuple[FileInfo, Callable[[], bytes]]:
    """What a snapshot has at the address's path, and a function that gives its bytes.

    Both are read at once. The function raises an error unless it is a file of at most `max_bytes`.
    """
    workspace, path = _open(visit)[0], visit["path"]
    info, data = outcomes(
        visit,
        partial(workspace.info, path, snapshot=id),
        partial(workspace.read, path, snapshot=id, max_bytes=max_bytes),
    )
    return required(info), lambda: required(data)


def _side(visit: Visit, id: str | None) -> tuple[FileInfo | None, str | None]:
    """A snapshot's file or link at the path, and its text. That is None if it is not comparable."""
    if not id:
        return None, ""
    try:
        info, read = _fetch(visit, id, _DIFF_MAX_BYTES)
    except NotFoundError:
        return None, ""
    if info.kind == "folder":
        return None, ""
    if info.kind == "link":
        return info, f"A link to {info.target}\n"
    is_text = info.size <= _DIFF_MAX_BYTES and previews.is_text(read())
    return info, read().decode(errors="backslashreplace") if is_text else None


def _content(info: FileInfo | None) -> object:
    return info and (info.sha256, info.target, info.executable)
