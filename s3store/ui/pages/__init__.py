"""Every page by its name. Only `ACTIONS` write, and only a POST reaches them."""

from collections.abc import Callable

from starlette.responses import Response

from s3store.ui.pages import (
    artifacts,
    checkpoints,
    conversations,
    outputs,
    plans,
    retention,
    runs,
    scopes,
    stores,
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
    "holds": retention.holds,
    "space": retention.space,
    "cleanup": retention.cleanup,
    "scopes": scopes.index,
}
templates.globals["PAGES"] = PAGES  # A record is linked to if a page has the name of its kind.

ACTIONS: dict[str, Callable[[Visit], Response]] = {
    "stores": stores.create,
    "store": stores.delete,
    "key": stores.edit,
    "retention": retention.change_hold,
}
