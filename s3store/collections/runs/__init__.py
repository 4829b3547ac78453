"""Runs: every saved state of one execution, with its tool calls and model calls.

`models` has the values that users build, `collection` has `archive.runs`, `calls` stores the calls
and their totals, and `measures` says which of them count in statistics. `indexes` and `format_1`
serve the listings, `slices` serves search and SQL, and `kind` describes runs to upkeep.
"""

from s3store.collections.runs.collection import Runs
from s3store.collections.runs.kind import RunKind
from s3store.collections.runs.models import (
    ModelCall,
    Run,
    RunChanges,
    RunDetails,
    RunFields,
    RunState,
    ToolCall,
)

__all__ = [
    "ModelCall",
    "Run",
    "RunChanges",
    "RunDetails",
    "RunFields",
    "RunKind",
    "RunState",
    "Runs",
    "ToolCall",
]
