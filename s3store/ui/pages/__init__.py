"""Every page by its name. Only forms write, and only a POST reaches them."""

from collections.abc import Callable

from starlette.responses import Response

from s3store.ui import forms
from s3store.ui.pages import (
    artifacts,
    checkpoints,
    conversations,
    holds,
    memories,
    outputs,
    overview,
    plans,
    retention,
    runs,
    scopes,
    search,
    stores,
    trash,
    truncated,
    workspaces,
)
from s3store.ui.rendering import templates
from s3store.ui.visit import Visit

PAGES: dict[str, Callable[[Visit], Response]] = {
    "overview": overview.show,
    "activity": overview.runs,
    "search": search.show,
    "runs": runs.index,
    "run": runs.show,
    "saves": runs.saves,
    "call": runs.tool_call,
    "model-call": runs.model_call,
    "run-value": runs.value,
    "plans": plans.index,
    "plan": plans.show,
    "threads": checkpoints.index,
    "thread": checkpoints.thread,
    "checkpoints": checkpoints.steps,
    "checkpoint": checkpoints.show,
    "conversations": conversations.index,
    "conversation": conversations.show,
    "message": conversations.message,
    "message-file": conversations.image,
    "truncated": truncated.named,
    "shortened": truncated.unnamed,
    "artifact": artifacts.show,
    "artifact-file": artifacts.download,
    "files": workspaces.folder,
    "file": workspaces.file,
    "file-latest": workspaces.latest,
    "workspace-file": workspaces.download,
    "snapshots": workspaces.snapshots,
    "file-changes": workspaces.changes,
    "file-diff": workspaces.diff,
    "outputs": outputs.index,
    "output": outputs.show,
    "output-file": outputs.download,
    "stores": stores.index,
    "store": stores.show,
    "key": stores.key,
    "memories": memories.index,
    "memory": memories.show,
    "retention": retention.show,
    "holds": holds.index,
    "kept": holds.kept,
    "kept-file": holds.download,
    "space": retention.space,
    "cleanup": retention.cleanup,
    "trash": trash.index,
    "scopes": scopes.index,
}
templates.globals["PAGES"] = PAGES  # A record is linked to if a page has the name of its kind.

forms.FORMS.update(stores.FORMS | holds.FORMS | trash.FORMS)
templates.globals["fill"] = forms.Filled
