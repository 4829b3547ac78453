"""The values that a workspace's methods return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

Kind = Literal["file", "link", "folder"]
Reason = Literal["git", "ignored", "archive", "special", "too long", "unreadable", "changing"]


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file, a symbolic link or a folder in a workspace, without any bytes.

    Attributes:
        sha256: The checksum of a file's bytes; None for a link or a folder.
        target: Where a link points. It is kept as text, and never followed.
        updated_at: When the workspace got this version.
    """

    path: str
    kind: Kind
    size: int
    sha256: str | None
    executable: bool
    target: str | None
    updated_at: datetime


class FileMatch(NamedTuple):
    """A line that `Workspace.grep` found.

    Attributes:
        line: Counted from 1.
    """

    path: str
    line: int
    text: str


class LeftOut(NamedTuple):
    """Something in a folder that a snapshot did not take. A folder stands for all that is in it.

    Attributes:
        reason: For `unreadable` and `changing`, the workspace keeps the version that it had.
    """

    path: str
    reason: Reason


@dataclass(frozen=True, slots=True)
class WorkspaceSnapshot:
    """One state of a workspace. Every commit that changes the workspace makes one.

    Attributes:
        message_id: The conversation's last message at the time, if it had any.
        files: How many files and links the workspace had.
        size: The bytes in those files.
        changed: How many files and links were added, changed or removed since the snapshot before.
        left_out: What `Workspace.snapshot` did not take. Only that call's result has it.
    """

    id: str
    message_id: str | None
    created_at: datetime
    files: int
    size: int
    changed: int
    left_out: list[LeftOut] = field(default_factory=list, compare=False)


@dataclass(frozen=True, slots=True)
class WorkspaceRestore:
    """What `Workspace.restore` did to a folder.

    Attributes:
        written: The files and links that it wrote. The others were there already.
    """

    snapshot: WorkspaceSnapshot
    written: list[str]
    deleted: list[str]
