"""What a model is told about the artifact tools, and the check of what it sends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from s3store import InvalidValueError, codec

INLINE_MAX_BYTES = 100 * 1024


class Spec(NamedTuple):
    """Every argument is a string, and only `name` is required."""

    description: str
    arguments: dict[str, str]

    @property
    def required(self) -> list[str]:
        return ["name"] if "name" in self.arguments else []

    def schema(self) -> dict[str, Any]:
        properties = {
            name: {"type": "string", "description": text} for name, text in self.arguments.items()
        }
        return {
            "type": "object",
            "properties": properties,
            "required": self.required,
            "additionalProperties": False,
        }

    def check(self, arguments: object) -> dict[str, str]:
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
            if not isinstance(value, str):
                raise InvalidValueError(f"{name} must be a string, not {type(value).__name__}.")
        for name in self.required:
            if name not in given:
                raise InvalidValueError(f"{name} is required.")
        return given


SPECS = {
    "artifact_put": Spec(
        "Save a file under a name, so that it outlives the workspace and stays with this "
        "conversation. Give either content or path. Saving a name again replaces it.",
        {
            "name": "Such as reports/q3.md: up to 200 letters, digits and . _ - / characters.",
            "content": "The text to save. If it is given, path is ignored.",
            "path": "A file in the workspace to save.",
            "content_type": "The media type. By default it follows from the name.",
        },
    ),
    "artifact_get": Spec(
        f"Fetch an artifact of this conversation. Text of up to {INLINE_MAX_BYTES // 1024} KiB "
        "is returned; for anything else, give to_path.",
        {
            "name": "The artifact's name.",
            "to_path": "Write it to this file in the workspace, and do not return it.",
        },
    ),
    "artifact_list": Spec("List this conversation's artifacts, with their sizes and types.", {}),
}


def specs(form: str) -> list[dict[str, Any]]:
    form = form.strip().lower().replace("_", "-")
    schema_key = "input_schema" if form == "anthropic" else "parameters"
    plain = [
        {"name": name, "description": spec.description, schema_key: spec.schema()}
        for name, spec in SPECS.items()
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
