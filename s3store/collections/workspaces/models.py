"""The values that a workspace's methods return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

Kind = Literal["file", "link", "folder"]
Reason = Literal["git", "ignored", "archive", "special", "too long", "unreadable", "changing"]


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file, a symbolic link or a folder in a workspace, without any bytes."""

    path: str
    kind: Kind
    size: int
    sha256: str | None
    """The checksum of a file's bytes; None for a link or a folder."""
    executable: bool
    target: str | None
    """Where a link points. It is kept as text, and never followed."""
    updated_at: datetime
    """When the workspace got this version."""


class FileMatch(NamedTuple):
    """A line that `Workspace.grep` found."""

    path: str
    line: int
    """Counted from 1."""
    text: str


class LeftOut(NamedTuple):
    """Something in a folder that a snapshot did not take. A folder stands for all that is in it."""

    path: str
    reason: Reason
    """For `unreadable` and `changing`, the workspace keeps the version that it had."""


@dataclass(frozen=True, slots=True)
class WorkspaceSnapshot:
    """One state of a workspace. Every commit that changes the workspace makes one."""

    id: str
    message_id: str | None
    """The conversation's last message at the time, if it had any."""
    created_at: datetime
    files: int
    """How many files and links the workspace had."""
    size: int
    """The bytes in those files."""
    changed: int
    """How many files and links were added, changed or removed since the snapshot before."""
    left_out: list[LeftOut] = field(default_factory=list, compare=False)
    """What `Workspace.snapshot` did not take. Only that call's result has it."""


@dataclass(frozen=True, slots=True)
class WorkspaceRestore:
    """What `Workspace.restore` did to a folder."""

    snapshot: WorkspaceSnapshot
    written: list[str]
    """The files and links that it wrote. The others were there already."""
    deleted: list[str]
