"""The tables of rules that the modules beside this one fill, and what those rules share.

A rule gets a dict that may hold anything at all. It checks the type of each field that it uses, and
returns None if the dict is not what it knows. The dict is then shown as data.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any, TypeVar

from s3store import codec
from s3store.readable.form import Part, TokenUsage
from s3store.readable.form import ReadableMessage as Readable

Fields = dict[Any, Any]
MessageRule = Callable[[Fields, str], Readable | None]
"""Reads a message's data. It also gets the id under which the message is stored."""
BlockRule = Callable[[Fields], list[Part] | None]
"""Reads one block of a message's content."""
Rule = TypeVar("Rule", bound=BlockRule)

MESSAGES: list[tuple[str, MessageRule]] = []
_BY_TYPE: dict[str, list[BlockRule]] = {}
_BY_KEY: dict[str, list[BlockRule]] = {}
_TEXT_FIELDS = {"type", "text", "id", "annotations", "cache_control", "extras"}
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def message_with(key: str) -> Callable[[MessageRule], MessageRule]:
    """Try the decorated rule on each message that has this key."""

    def register(rule: MessageRule) -> MessageRule:
        MESSAGES.append((key, rule))
        return rule

    return register


def block_of_type(*types: str) -> Callable[[Rule], Rule]:
    """Try the decorated rule on each block whose `type` is one of these."""
    return _registering(_BY_TYPE, types)


def block_with(*keys: str) -> Callable[[Rule], Rule]:
    """Try the decorated rule on each block that has one of these keys, after those by type."""
    return _registering(_BY_KEY, keys)


def parts_of(content: Any) -> list[Part]:
    """The parts of a message's content, which is a text, a block or a list of those."""
    if type(content) is str:
        return [Part("text", content)] if content else []
    if type(content) is list:
        return [part for item in content for part in block(item)]
    return block(content)


def block(item: Any) -> list[Part]:
    """The parts of one block. One that no rule knows is data."""
    if type(item) is not dict:
        return [] if item in (None, "") else [Part("text" if type(item) is str else "data", item)]
    kind = string(item.get("type"))
    for rule in _BY_TYPE.get(kind or "", ()):
        if (parts := rule(item)) is not None:
            return parts
    for key, value in item.items():
        for rule in _BY_KEY.get(key, ()) if value is not None else ():
            if (parts := rule(item)) is not None:
                return parts
    if kind and len(item) > 1:
        return [Part("data", {key: value for key, value in item.items() if key != "type"}, kind)]
    return [Part("data", item)]


def call(name: Any, arguments: Any, id: Any) -> list[Part]:
    """A call of a tool. Arguments that are JSON text are parsed."""
    if type(arguments) is str:
        with suppress(ValueError):
            arguments = codec.parse_json(arguments)
    return [Part("call", arguments, string(name), string(id))]


def result(content: Any, id: Any, name: Any = None, is_error: bool = False) -> list[Part]:
    """A tool's result, and then the files in it. Blocks of text are joined into one text."""
    files: list[Part] = []
    if type(content) is list and content and all(map(_is_result_block, content)):
        parts = parts_of(content)
        files = [part for part in parts if part.kind == "file"]
        values = [part.value for part in parts if part.kind != "file"]
        if all(type(value) is str for value in values):
            content = "\n".join(values)
        else:
            content = values[0] if len(values) == 1 else values
    return [Part("result", content, string(name), string(id), is_error), *files]


def file(source: Any, media_type: Any = None, name: Any = None) -> list[Part] | None:
    """A file, whose source is its bytes, a URL or an id."""
    if type(source) not in (str, bytes):
        return None
    if type(source) is str and source.startswith("data:"):
        media_type = media_type or source[5:100].partition(",")[0].partition(";")[0]
    return [Part("file", source, string(name), media_type=string(media_type))]


def data_url(base64: Any, media_type: Any) -> str | None:
    """The URL that holds a file which was stored in base64."""
    return f"data:{string(media_type) or ''};base64,{base64}" if type(base64) is str else None


def thinking(text: Any) -> list[Part] | None:
    """A model's reasoning. It may be empty, where a provider keeps it secret."""
    return [Part("thinking", text)] if type(text) is str else None


def error(what: Any, code: Any = None) -> list[Part]:
    """The error that a message reports, if any."""
    return [Part("error", what or code, string(code))] if what or code else []


def usage(read: list[Any], written: list[Any], cached: Any, reasoning: Any) -> TokenUsage | None:
    """The tokens of a model call. The numbers in `read` and in `written` are each added up."""
    if not any(map(_is_count, read + written)):
        return None
    counts = read, written, [cached], [reasoning]
    return TokenUsage(*(sum(filter(_is_count, numbers)) for numbers in counts))


def at(value: Any, *path: str) -> Any:
    """What lies at the end of a path of keys, or None."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value


def string(value: Any) -> str | None:
    """The value if it is a string that is not empty, or else None."""
    return value if type(value) is str and value else None


def rest(data: Fields, used: Container[str] = ()) -> Fields:
    """The fields that are neither used nor empty."""
    return {key: value for key, value in data.items() if key not in used and value not in _EMPTY}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


def _is_result_block(item: Any) -> bool:
    """Whether an item of a tool's result is a block of content, and not the tool's own data."""
    match item:
        case {"type": "text" | "input_text" | "output_text", "text": str()}:
            return _TEXT_FIELDS.issuperset(item)
        case {"type": "image" | "input_image" | "image_url" | "document" | "file" | "input_file"}:
            return True
        case {"text": str()} | {"json": _} | {"image": {}} | {"document": {}}:
            return len(item) == 1
    return False


def _registering(
    table: dict[str, list[BlockRule]], names: tuple[str, ...]
) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for name in names:
            table.setdefault(name, []).append(rule)
        return rule

    return register
