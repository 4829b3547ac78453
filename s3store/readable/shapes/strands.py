"""Strands' messages and snapshots, whose blocks are those of Amazon Bedrock."""

import re
from contextlib import suppress
from typing import Any

from s3store import codec, filenames
from s3store.readable.form import PLACE, Part, ReadableMessage
from s3store.readable.shapes import _rules as rules
from s3store.readable.shapes import chat
from s3store.readable.shapes._rules import Fields, at, string

_LATEST_SNAPSHOT = re.compile(r"(?:.*/)?scopes/agent/(.+)/snapshots/snapshot_latest\.json", re.S)
_MEDIA = ("image", "document", "video", "audio")


@rules.message_with("tracking_id")
def _message(data: Fields, id: str) -> ReadableMessage | None:
    """Our session manager stores each agent's messages under the ids `AGENT/0`, `AGENT/1`..."""
    if found := chat.message(data):
        agent, _, number = id.rpartition("/")
        found.shape, found.agent = "strands", agent if agent and number.isdecimal() else None
        if counts := at(data, "metadata", "usage"):
            total, written = at(counts, "totalTokens"), at(counts, "outputTokens")
            # Providers differ on whether `inputTokens` includes cached ones. The total does.
            is_known = type(total) is int and type(written) is int
            read = total - written if is_known else at(counts, "inputTokens")
            found.usage = rules.usage([read], [written], at(counts, "cacheReadInputTokens"), None)
    return found


def agent_of_snapshot(key: str) -> str | None:
    """The agent whose latest snapshot is stored under this key; None for any other key."""
    match = _LATEST_SNAPSHOT.fullmatch(key)
    return match[1] if match else None


def messages_of_snapshot(stored: Any, key: str) -> dict[str, Any]:
    """The messages in a snapshot's JSON text, by id. Anything else is given as one message."""
    messages = None
    with suppress(ValueError):
        messages = at(codec.parse_json(stored), "data", "messages") if type(stored) is str else None
    agent, found = agent_of_snapshot(key), dict[str, Any]()
    for index, data in enumerate(messages if type(messages) is list else [stored]):
        own = string(at(data, "tracking_id"))
        id = f"{agent}/{own}"
        found[id if own and id not in found else f"{PLACE}{agent}/{index}"] = data
    return found


@rules.block_with("toolUse")
def _call(block: Fields) -> list[Part] | None:
    match block["toolUse"]:
        case {"name": str(name), "input": given} as use:
            return rules.call(name, given, use.get("toolUseId"))
    return None


@rules.block_with("toolResult")
def _result(block: Fields) -> list[Part] | None:
    match block["toolResult"]:
        case {"content": content} as inner:
            failed = inner.get("status") == "error"
            return rules.result(content, inner.get("toolUseId"), is_error=failed)
    return None


@rules.block_with("json")
def _json(block: Fields) -> list[Part] | None:
    return [Part("data", block["json"])] if len(block) == 1 else None


@rules.block_with("reasoningContent")
def _thinking(block: Fields) -> list[Part] | None:
    if at(block, "reasoningContent", "redactedContent"):
        return rules.thinking("")
    return rules.thinking(at(block, "reasoningContent", "reasoningText", "text"))


@rules.block_with("summary", "injected", "guardContent", "citationsContent")
def _wrapped_text(block: Fields) -> list[Part] | None:
    match [*block.values()]:
        case [{"text": str(text)}] | [{"text": {"text": str(text)}}]:
            return [Part("text", text)]
        case [{"content": [{"text": str(text)}], "citations": citations}]:
            return [Part("text", text), Part("data", citations, "citations")]
    return None


@rules.block_with(*_MEDIA)
def _file(block: Fields) -> list[Part] | None:
    match [*block.values()]:
        case [{"format": str(format), "source": source} as media]:
            media_type = filenames.content_type(f"file.{format}")
            content = at(source, "bytes")  # In a snapshot, bytes are a dict that holds base64.
            content = rules.data_url(at(content, "data"), media_type) or content
            return rules.file(
                content or at(source, "location", "uri"), media_type, media.get("name")
            )
    return None
