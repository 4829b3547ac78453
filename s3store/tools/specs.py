"""What a model is told about the tools, and the check of what it sends."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from s3store import InvalidValueError, codec

INLINE_MAX_BYTES = 100 * 1024
MAX_CONTEXT = 10

_TYPES = {
    str: ("string", "a string"),
    int: ("integer", "a whole number"),
    bool: ("boolean", "true or false"),
}


class Spec(NamedTuple):
    """One tool. An argument is a string unless `types` says otherwise."""

    description: str
    arguments: dict[str, str]
    required: tuple[str, ...] = ()
    types: Mapping[str, type] = {}
    read_only: bool = False

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the tool's arguments."""
        properties = {
            name: {"type": _TYPES[self.types.get(name, str)][0], "description": text}
            for name, text in self.arguments.items()
        }
        return {
            "type": "object",
            "properties": properties,
            "required": [*self.required],
            "additionalProperties": False,
        }

    def check(self, arguments: object) -> dict[str, Any]:
        """The arguments, from a mapping or its JSON. One that is null counts as absent."""
        if isinstance(arguments, str):
            try:
                arguments = codec.parse_json(arguments.strip() or "{}")
            except ValueError as error:
                raise InvalidValueError(f"The arguments are not JSON: {error}.") from None
        if not isinstance(arguments, Mapping | None):
            raise InvalidValueError("The arguments must be an object.")
        given = {name: value for name, value in (arguments or {}).items() if value is not None}
        for name, value in given.items():
            if name not in self.arguments:
                known = ", ".join(self.arguments) or "none"
                raise InvalidValueError(f"Unknown argument {name!r:.80}. The tool takes {known}.")
            given[name] = _typed(name, value, self.types.get(name, str))
        for name in self.required:
            if name not in given:
                raise InvalidValueError(f"{name} is required.")
        return given


def _typed(name: str, value: object, wanted: type) -> object:
    """The value as that type. Some models send a whole number as 7.0, or as "7"."""
    if wanted is int and isinstance(value, str | float):
        digits = re.fullmatch(r"(-?[0-9]{1,18})(\.0)?", str(value))
        value = int(digits[1]) if digits else value
    if not isinstance(value, wanted) or (wanted is int and isinstance(value, bool)):
        raise InvalidValueError(f"{name} must be {_TYPES[wanted][1]}, not {type(value).__name__}.")
    if isinstance(value, int) and not 0 <= value < 10**18:
        raise InvalidValueError(f"{name} must be 0 or more, with at most 18 digits.")
    return value


ARTIFACT_SPECS = {
    "artifact_put": Spec(
        "Save a file under a name, so that it outlives the workspace and stays with this "
        "conversation. Give either content or path. Saving a name again replaces it.",
        {
            "name": "Such as reports/q3.md: up to 200 letters, digits and . _ - / characters.",
            "content": "The text to save. If it is given, path is ignored.",
            "path": "A file in the workspace to save.",
            "content_type": "The media type. By default it follows from the name.",
        },
        required=("name",),
    ),
    "artifact_get": Spec(
        f"Fetch an artifact of this conversation. Text of up to {INLINE_MAX_BYTES // 1024} KiB "
        "is returned; for anything else, give to_path.",
        {
            "name": "The artifact's name.",
            "to_path": "Write it to this file in the workspace, and do not return it.",
        },
        required=("name",),
    ),
    "artifact_list": Spec(
        "List this conversation's artifacts, with their sizes and types.", {}, read_only=True
    ),
}

_ID = "The output's id, as the notice gives it."
OUTPUT_SPECS = {
    "output_read": Spec(
        "Read what was left out of a long tool result. Give the id, start and end from the notice "
        "in square brackets. If more remains, the answer ends with the next notice.",
        {
            "id": _ID,
            "start": "The byte to start at. The first is 0.",
            "end": "The byte to stop before. By default, the end of the output.",
            "offset": "In place of start, the number of lines to skip.",
        },
        required=("id",),
        types={"start": int, "end": int, "offset": int},
        read_only=True,
    ),
    "output_grep": Spec(
        "Search a long tool result that was cut short. Each match comes with its line number, and "
        "the start from which output_read reads on.",
        {
            "id": _ID,
            "pattern": "A regular expression as for grep -E, such as error|warn. It matches within "
            "a line, and has no lookaround or backreferences.",
            "context": f"How many lines to show on each side of a match, up to {MAX_CONTEXT}.",
            "ignore_case": "Whether to ignore case.",
            "literal": "Whether the pattern is plain text.",
            "start": "The byte to search from.",
        },
        required=("id", "pattern"),
        types={"context": int, "ignore_case": bool, "literal": bool, "start": int},
        read_only=True,
    ),
}


def specs(tools: Mapping[str, Spec], form: str) -> list[dict[str, Any]]:
    """The tools' descriptions in the layout that an API wants. See `Tools.specs`."""
    form = form.strip().lower().replace("_", "-")
    schema_key = "input_schema" if form == "anthropic" else "parameters"
    plain = [
        {"name": name, "description": spec.description, schema_key: spec.schema()}
        for name, spec in tools.items()
    ]
    match form:
        case "plain" | "anthropic":
            return plain
        case "openai":
            return [{"type": "function", "function": tool} for tool in plain]
        case "openai-responses":  # Strict mode would make every argument required.
            return [{"type": "function", **tool, "strict": False} for tool in plain]
    raise InvalidValueError(
        f"{form!r} is not a form. Use plain, openai, openai-responses or anthropic."
    )
