"""What every set of tools shares: its descriptions, the dispatch of a call, and the result."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from s3store import (
    InvalidNameError,
    InvalidValueError,
    NotFoundError,
    S3StoreError,
    TooLargeError,
    TooManyError,
)
from s3store.tools.specs import Spec, specs

log = logging.getLogger("s3store")

Arguments = Mapping[str, Any] | str | None

_STATUSES = {
    InvalidNameError: "invalid_name",
    InvalidValueError: "invalid_arguments",
    NotFoundError: "not_found",
    TooLargeError: "too_large",
    TooManyError: "too_many",
}


@dataclass(frozen=True)
class ToolResult:
    """What a tool call gave: text for the model, the same as data, and whether it failed.

    Attributes:
        output: The text for the model.
    """

    output: str
    structured_output: dict[str, Any]
    is_error: bool = False

    @property
    def status(self) -> str | None:
        """Why it failed, such as `not_found`; None if it did not."""
        return self.structured_output.get("status")


class Tools:
    """A set of tools. For a tool `name` in its `SPECS`, a subclass has the method `_name`."""

    SPECS: ClassVar[Mapping[str, Spec]]

    def names(self) -> list[str]:
        """The names of the tools, for routing a model's calls to `call`."""
        return [*self.SPECS]

    def specs(self, form: str = "plain") -> list[dict[str, Any]]:
        """Each tool's name, description and JSON Schema, to give to a model.

        `form` is the layout that its API wants: `plain`, `openai`, `openai-responses` or
        `anthropic`.
        """
        return specs(self.SPECS, form)

    def call(self, name: str, arguments: Arguments = None) -> ToolResult:
        """Run the tool of that name, with its arguments as a mapping or as JSON text.

        A failure is a result with `is_error`, for the model to read, and never an exception.
        """
        if name not in self.names():
            return unknown_tool(name, self.names())
        try:
            result: ToolResult = getattr(self, f"_{name}")(**self.SPECS[name].check(arguments))
        except S3StoreError as error:
            statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
            return failure(next(statuses, "failed"), str(error))
        except Exception as error:  # Someone else's store may raise anything.
            log.exception("The tool %s failed.", name)
            return failure("failed", f"The store failed: {error!r:.200}")
        return result

    async def acall(self, name: str, arguments: Arguments = None) -> ToolResult:
        """Like `call`, without blocking the event loop."""
        from s3store import aio  # asyncio is slow to import.

        return await aio.call(self.call, name, arguments)


def failure(status: str, message: str) -> ToolResult:
    """The result of a call that failed."""
    return ToolResult(message, {"status": status}, is_error=True)


def unknown_tool(name: str, known: list[str]) -> ToolResult:
    """The result of a call to a tool that does not exist."""
    return failure("unknown_tool", f"No tool {name!r:.80}. Use {', '.join(known)}.")
