"""Where the spans of Pydantic AI differ from the conventions, and how to turn them on."""

from importlib.util import find_spec
from typing import Any

from opentelemetry.sdk.trace import Span, TracerProvider

from s3store import RunState
from s3store.extras import private_name
from s3store.integrations._loaded import last_loaded
from s3store.integrations.otel import _conventions as read
from s3store.integrations.otel._conventions import Role
from s3store.integrations.otel._step import Outcome, Step
from s3store.recording import Content, Recorder


class PydanticStep(Step):
    """A span of Pydantic AI."""

    framework = "pydantic-ai"

    def __init__(self, recorder: Recorder, span: Span, parent: Step | None) -> None:
        super().__init__(recorder, span, parent)
        loaded = last_loaded()
        if loaded and loaded[1] == read.attribute(span, "gen_ai.conversation.id"):
            self.link(*loaded)

    def input(self) -> Any:
        """An agent's span has its messages only at the end, after those of earlier runs."""
        if messages := read.attribute(self.span, "pydantic_ai.all_messages"):
            new = read.attribute(self.span, "pydantic_ai.new_message_index") or 0
            return Content(messages, lambda text: _first_request(read.parse(text), new))
        return read.content(read.attribute(self.span, "tool_arguments")) or super().input()

    def output(self) -> Any:
        """An agent's result, and in version 2 of the format a tool's, has its own attribute."""
        result = read.attribute(self.span, "final_result", "tool_response")
        return read.content(result) or super().output()

    def outcome(self, cancellation: str | None) -> Outcome:
        """A deferred tool, and a run that ends with `DeferredToolRequests`, wait for an answer."""
        if read.attribute(self.span, "pydantic_ai.tool.deferral.name"):
            return Outcome(RunState.NEED_CLARIFICATION)
        outcome = super().outcome(cancellation)
        result = read.attribute(self.span, "final_result") or ""
        deferred = result.startswith('{"calls":[') and '],"approvals":[' in result
        if outcome.state is RunState.COMPLETE and (deferred or Role.TOOL in self.last):
            return outcome._replace(state=RunState.NEED_CLARIFICATION)
        return outcome

    def usage(self) -> dict[str, int]:
        """An agent's span only sums up its model calls."""
        return super().usage() if self.role is Role.MODEL else {}


def instrument(provider: TracerProvider) -> None:
    """Have Pydantic AI, if it is installed and emits no spans yet, emit them to this provider."""
    if find_spec("pydantic_ai"):
        from pydantic_ai import Agent, InstrumentationSettings

        if not private_name("pydantic-ai", "pydantic_ai:Agent._instrument_default"):
            Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))


def _first_request(messages: Any, start: int) -> Any:
    if not isinstance(messages, list):  # The provider limits the length of attributes.
        return messages
    requests = [message for message in messages[start:] if message["role"] == "user"]
    return read.last_message(requests[:1])
