"""The messages of harness-utils, whose parts are stored beside their data, one at a time."""

from s3store.readable.form import Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes import chat
from s3store.readable.shapes._rules import Fields, at, string

SHAPE = "harness-utils"


@rules.message_with("parent_id")
def _message(data: Fields, id: str) -> ReadableMessage | None:
    if "content" in data or "cost" not in data or not (found := chat.message(data)):
        return None
    model, tokens = data.get("model"), data.get("tokens")
    found.shape = SHAPE
    for key in "modelID", "model_id", "model", "id", "name":
        found.model = found.model or string(at(model, key))
    cached, reasoning = at(tokens, "cache", "read"), at(tokens, "reasoning")
    read = [at(tokens, "input"), cached, at(tokens, "cache", "write")]
    found.usage = rules.usage(read, [at(tokens, "output"), reasoning], cached, reasoning)
    return found


@rules.block_of_type("tool")
def _tool(block: Fields) -> list[Part] | None:
    """A call and its result, which harness-utils keeps in one part."""
    match block:
        case {"tool": str(name), "state": {"input": given} as state}:
            id, error = block.get("call_id"), state.get("error")
            parts = rules.call(name, given, id)
            output = state.get("output") or state.get("summary_text") or ""
            failed = bool(error) or state.get("status") == "error"
            if output or failed or state.get("status") == "completed":
                parts += rules.result(output or error or "", id, name, failed)
            parts += rules.error(error if output else None)
            return parts + rules.parts_of(state.get("attachments"))
    return None


@rules.block_of_type("reasoning")
def _reasoning(block: Fields) -> list[Part] | None:
    return rules.thinking(block.get("text"))
