"""Archive what AI agents do in any S3-compatible bucket. Start with `s3store.open`."""

import logging
from typing import TYPE_CHECKING

from s3store.archive import Archive, open
from s3store.buckets.counters import Stats
from s3store.catalog.results import SqlResult
from s3store.collections._grep import OutputMatch, OutputMatches
from s3store.collections._pages import Page
from s3store.collections._text import OutputPiece
from s3store.collections.artifacts import Artifact, ArtifactInfo, ArtifactStore
from s3store.collections.checkpoints import Attempt, Checkpoint, LogTakenError, LogWrite, Thread
from s3store.collections.checkpoints.steps import Step
from s3store.collections.conversations import Conversation, Message, NewMessage, Transcript
from s3store.collections.memories import Memory, MemoryStore, NamespaceInfo, NewMemory
from s3store.collections.outputs import OutputInfo, Truncated
from s3store.collections.plans import Plan
from s3store.collections.policy import Policy
from s3store.collections.runs import ModelCall, Run, RunDetails, RunState, ToolCall
from s3store.collections.stores import Store, StoreInfo
from s3store.collections.workspaces import (
    FileInfo,
    FileMatch,
    LeftOut,
    Workspace,
    WorkspaceRestore,
    WorkspaceSnapshot,
)
from s3store.collections.workspaces.paths import valid_path
from s3store.collections.writer import Writer
from s3store.errors import (
    AccessDeniedError,
    ConfigError,
    ConflictError,
    CorruptError,
    HeldError,
    InvalidNameError,
    InvalidValueError,
    LeasedError,
    LeaseLostError,
    LimitError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    StaleError,
    TooLargeError,
    TooManyError,
    UnavailableError,
)
from s3store.filenames import Filename
from s3store.names import valid_name
from s3store.readable import Excerpt, Part, ReadableMessage, TokenUsage
from s3store.readable.tasks import Task
from s3store.search.hits import Hit, Hits
from s3store.settings import Settings
from s3store.upkeep.kept import Kept
from s3store.upkeep.reports import (
    CopyReport,
    EraseReport,
    Failure,
    GcReport,
    Hold,
    IndexReport,
    Removal,
    Report,
    RestoreReport,
    Trashed,
    Usage,
)

if TYPE_CHECKING:
    from s3store.tools.artifacts import ArtifactTools
    from s3store.tools.base import ToolResult
    from s3store.tools.outputs import OutputTools
else:

    def __getattr__(name: str) -> object:
        if name not in ("ArtifactTools", "OutputTools", "ToolResult"):
            raise AttributeError(f"module 's3store' has no attribute {name!r}")
        from s3store.tools import artifacts, outputs  # Most programs have no use for them.

        return getattr(outputs if name == "OutputTools" else artifacts, name)


__all__ = [
    "AccessDeniedError",
    "Archive",
    "Artifact",
    "ArtifactInfo",
    "ArtifactStore",
    "ArtifactTools",
    "Attempt",
    "Checkpoint",
    "ConfigError",
    "ConflictError",
    "Conversation",
    "CopyReport",
    "CorruptError",
    "EraseReport",
    "Excerpt",
    "Failure",
    "FileInfo",
    "FileMatch",
    "Filename",
    "GcReport",
    "HeldError",
    "Hit",
    "Hits",
    "Hold",
    "IndexReport",
    "InvalidNameError",
    "InvalidValueError",
    "Kept",
    "LeaseLostError",
    "LeasedError",
    "LeftOut",
    "LimitError",
    "LogTakenError",
    "LogWrite",
    "Memory",
    "MemoryStore",
    "Message",
    "ModelCall",
    "NamespaceInfo",
    "NewMemory",
    "NewMessage",
    "NotFoundError",
    "OutcomeUnknownError",
    "OutputInfo",
    "OutputMatch",
    "OutputMatches",
    "OutputPiece",
    "OutputTools",
    "Page",
    "Part",
    "Plan",
    "Policy",
    "ReadableMessage",
    "Removal",
    "Report",
    "RestoreReport",
    "Run",
    "RunDetails",
    "RunState",
    "S3StoreError",
    "Settings",
    "SqlResult",
    "StaleError",
    "Stats",
    "Step",
    "Store",
    "StoreInfo",
    "Task",
    "Thread",
    "TokenUsage",
    "TooLargeError",
    "TooManyError",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "Trashed",
    "Truncated",
    "UnavailableError",
    "Usage",
    "Workspace",
    "WorkspaceRestore",
    "WorkspaceSnapshot",
    "Writer",
    "open",
    "valid_name",
    "valid_path",
]

logging.getLogger("s3store").addHandler(logging.NullHandler())
