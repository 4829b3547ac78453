"""Anthropic's blocks of content, and the lines of a Claude Code transcript."""

from s3store.readable.form import Part, ReadableMessage, TokenUsage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes import chat
from s3store.readable.shapes._rules import Fields, at, string

LINE = "claude-code"
_ENVELOPE = ["type", "uuid", "parentUuid", "sessionId", "timestamp", "isSidechain", "agentId"]
_ENVELOPE += ["userType", "cwd", "version", "gitBranch", "entrypoint", "slug"]


@rules.message_with("message")
def _wrapped(data: Fields, id: str) -> ReadableMessage | None:
    """A message within an envelope, as Claude Code and Strands' own session files have it."""
    if "role" in data or type(inner := data["message"]) is not dict:
        return None
    if found := chat.message(inner):
        found.details = rules.rest(data, ["message"]) | found.details
        found.shape = LINE if "type" in data else found.shape
        found.agent = found.agent or _agent(data)
        # Claude Code stores its own reminders and summaries in the user's name.
        is_injected = data.get("isMeta") is True or data.get("isCompactSummary") is True
        found.role = "system" if is_injected and found.role == "user" else found.role
        for part in found.parts if data.get("isApiErrorMessage") else ():
            part.kind = "error" if part.kind == "text" else part.kind
    return found


@rules.message_with("leafUuid")
def _summary(data: Fields, id: str) -> ReadableMessage | None:
    if not (text := string(data.get("summary"))):
        return None
    return ReadableMessage("system", [Part("text", text)], LINE, rules.rest(data, ["summary"]))


@rules.message_with("sessionId")
def _note(data: Fields, id: str) -> ReadableMessage | None:
    """A line of a transcript that is no message, such as a hook's report or a title."""
    if "role" in data or "message" in data or not (kind := string(data.get("type"))):
        return None
    if kind == "system" and (text := string(data.get("content"))):
        part, details = Part("text", text), rules.rest(data, ["content"])
    else:
        details = {key: data[key] for key in _ENVELOPE if key in data}
        part = Part("data", rules.rest(data, _ENVELOPE), kind)
    return ReadableMessage("system", [part], LINE, details, _agent(data))


def reply_of(message: ReadableMessage) -> tuple[str, TokenUsage] | None:
    """The id of the model's reply that a line is a part of, and that reply's tokens so far.

    Claude Code writes a line for each block of a reply, and repeats the counts in every one.
    """
    if message.shape != LINE or not (id := string(message.details.get("id"))):
        return None
    return (id, usage) if (usage := chat.usage(message.details.get("usage"))) else None


def _agent(line: Fields) -> str | None:
    subagent = string(line.get("agentId")) or ("subagent" if line.get("isSidechain") else None)
    return subagent or string(line.get("agentName"))


@rules.block_of_type("tool_use", "server_tool_use", "mcp_tool_use")
def _call(block: Fields) -> list[Part] | None:
    if "input" not in block:
        return None
    return rules.call(block.get("name"), block["input"], block.get("id"))


@rules.block_of_type("tool_result")
@rules.block_with("tool_use_id")
def _result(block: Fields) -> list[Part] | None:
    content = block.get("content", block.get("text"))
    if (
        content is None
        and (content := rules.rest(block, ("type", "tool_use_id", "is_error"))) == {}
    ):
        content = ""
    failed = bool(block.get("is_error")) or (string(at(content, "type")) or "").endswith("_error")
    return rules.result(content, block.get("tool_use_id"), block.get("tool"), failed)


@rules.block_of_type("thinking")
def _thinking(block: Fields) -> list[Part] | None:
    return rules.thinking(block.get("thinking"))


@rules.block_of_type("redacted_thinking")
def _redacted(block: Fields) -> list[Part] | None:
    return rules.thinking("")


@rules.block_of_type("image", "document")
def _file(block: Fields) -> list[Part] | None:
    match block.get("source"):
        case {"type": "base64", "data": str(data), "media_type": media_type}:
            return rules.file(rules.data_url(data, media_type), name=block.get("title"))
        case {"url": address} | {"file_id": address}:
            return rules.file(address, name=block.get("title"))
    return None
