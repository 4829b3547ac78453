"""Every page by its name. Only forms write, and only a POST reaches them."""

from collections.abc import Callable

from starlette.responses import Response

from s3store.ui import forms
from s3store.ui.pages import (
    artifacts,
    checkpoints,
    conversations,
    holds,
    outputs,
    plans,
    retention,
    runs,
    scopes,
    stores,
    trash,
    truncated,
)
from s3store.ui.rendering import templates
from s3store.ui.visit import Visit

PAGES: dict[str, Callable[[Visit], Response]] = {
    "runs": runs.index,
    "run": runs.show,
    "saves": runs.saves,
    "call": runs.call,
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
    "outputs": outputs.index,
    "output": outputs.show,
    "output-file": outputs.download,
    "stores": stores.index,
    "store": stores.show,
    "key": stores.key,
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
