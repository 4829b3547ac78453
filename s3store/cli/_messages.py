"""Messages for a terminal and as Markdown. Stored text is escaped, so it cannot act as markup."""

import re
from datetime import UTC
from typing import Any

from s3store import Part, ReadableMessage, units
from s3store.cli._output import cell, heading, safe, say, to_json

_INDENT = "    "
"""Stored lines start further in than ours, so that none can pass for a heading or a label."""
_ONE_LINE = 80
_MARKUP = re.compile(r"(^\d+(?=[.)])|^(?=[-+=:])|www(?=\.)|(?=://|[\\`*_\[\]<>#|~&$@]))(.)", re.I)
"""Its second group is a character that could start a list, a heading, a link or other markup."""
_LABELS = {"thinking": "Thinking", "call": "Call of", "result": "Result of", "error": "Error"}
_LABELS |= {"file": "File", "artifact": "Artifact", "data": "Data"}


def print_message(message: ReadableMessage) -> None:
    """Print who spoke and when, and under that each part."""
    heading(", ".join([_speaker(message), cell(message.created_at), *_costs(message)]))
    for part in message.parts:
        if part.kind != "text":
            say(f"  {_label(part)}")
        for line in _lines(_body(part)):
            print((_INDENT + line).rstrip())
    say()


def markdown_title(id: str) -> str:
    """The heading of a document about the record with this id."""
    return f"# {_escaped(safe(id))}\n\n"


def as_markdown(message: ReadableMessage) -> str:
    """A section for the message. Prose is escaped, and all else goes in blocks of code."""
    time = f"{message.created_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    about = ", ".join([time, *(_escaped(safe(cost)) for cost in _costs(message))])
    blocks = [f"## {_escaped(safe(_speaker(message)))}", f"*{about}*"]
    for part in message.parts:
        if part.kind != "text":
            blocks.append(f"**{_escaped(safe(_label(part)))}**")
        if part.kind in ("text", "thinking"):
            blocks.append(_prose(part.text, "> " * (part.kind == "thinking")))
        elif body := _body(part):
            blocks.append(fenced(body if type(part.value) is str else part.value))
    return "".join(f"{block}\n\n" for block in blocks if block)


def fenced(value: Any) -> str:
    """A block of code, whose fence is longer than any run of backticks inside it."""
    is_text = type(value) is str
    text = "\n".join(_lines(value)) if is_text else _json(value)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{'text' if is_text else 'json'}\n{text}\n{fence}"


def _speaker(message: ReadableMessage) -> str:
    role = message.role[:1].upper() + message.role[1:]
    return (f"{role} ({message.agent})" if message.agent else role).strip()


def _costs(message: ReadableMessage) -> list[str]:
    found = [message.model] if message.model else []
    if usage := message.usage:
        found.append(f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out")
    return found


def _label(part: Part) -> str:
    words = ["Failure of" if part.is_error else _LABELS[part.kind]]
    if part.kind in ("call", "result"):
        words += [part.name or "a tool", f"({part.call_id})" if part.call_id else ""]
    elif part.kind == "file":
        size = units.format_size(len(part.value)) if type(part.value) is bytes else ""
        words += [part.text, part.media_type or "", size]
    else:
        words.append(part.name or "")
    return " ".join(filter(None, words)).strip()


def _body(part: Part) -> str:
    if part.kind in ("file", "artifact"):
        return ""
    return part.value if type(part.value) is str else _json(part.value)


def _json(value: Any) -> str:
    return line if len(line := to_json(value)) <= _ONE_LINE else to_json(value, indent=True)


def _lines(text: str) -> list[str]:
    return safe(text.replace("\r\n", "\n").rstrip("\n"), lines=True).split("\n") if text else []


def _prose(text: str, prefix: str) -> str:
    """Lines that keep their breaks and their indentation, and have no markup."""
    lines = []
    for line in _lines(text):
        line = line.expandtabs(4).rstrip()
        words = line.lstrip(" ")
        lines.append(prefix + "&nbsp;" * (len(line) - len(words)) + _escaped(words))
    return "  \n".join(lines)


def _escaped(line: str) -> str:
    return _MARKUP.sub(r"\1\\\2", line)
