"""Where the spans of Strands differ from the conventions."""

from typing import Any

from s3store import RunState
from s3store.integrations.otel import _conventions as read
from s3store.integrations.otel._conventions import Role
from s3store.integrations.otel._step import Outcome, Step
from s3store.recording import Content

_TEAMS = ("invoke_graph", "invoke_swarm")
_STOPS = {
    "interrupt": RunState.NEED_CLARIFICATION,
    "cancelled": RunState.CANCELLED,
    "checkpoint": RunState.READY_TO_RESUME,
}


class StrandsStep(Step):
    """A span of Strands, under its default conventions or the latest."""

    framework = "strands"

    def read_role(self) -> Role | None:
        """A `Graph` and a `Swarm` are runs too."""
        return Role.RUN if self.span.name in _TEAMS else super().read_role()

    def name(self) -> str:
        """A team has no name of its own, and is called `graph` or `swarm`."""
        return (
            super().name().removeprefix("invoke_") if self.span.name in _TEAMS else super().name()
        )

    def input(self) -> Any:
        """By default a tool's arguments are in an event."""
        if self.role is Role.TOOL:
            arguments = read.in_event(self.span, "gen_ai.tool.message", "content")
            return read.content(arguments) or super().input()
        return super().input()

    def output(self) -> Any:
        """A tool's result is a list of blocks, and an agent's text has a line break added."""
        if self.role is Role.MODEL:
            return super().output()
        messages = read.in_event(self.span, "gen_ai.choice", "message")
        if messages is None and (messages := read.messages(self.span, "output")) is not None:
            return Content(messages, lambda text: _result(read.last_message(text)))
        return messages and Content(messages, _result)

    def outcome(self, cancellation: str | None) -> Outcome:
        """Interrupts have no status, and neither has a team whose agent failed."""
        outcome = super().outcome(cancellation)
        if self.role is Role.TOOL:
            # An interrupt closes the tool's generator before it has a result.
            has_result = read.attribute(self.span, "gen_ai.tool.status") or outcome.error
            if not has_result and cancellation in (None, "GeneratorExit"):
                return Outcome(RunState.NEED_CLARIFICATION)
        elif self.role is Role.MODEL:
            if outcome.state is RunState.COMPLETE and read.finish_reason(self.span) == "tool_use":
                return Outcome(RunState.IN_PROGRESS)
        elif cancellation == "GeneratorExit":
            # The caller has left the stream, which is no cancellation if it had the result.
            last = self.last.get(Role.TOOL) or self.last.get(Role.MODEL) or self.last.get(Role.RUN)
            return last if last and last.state is not RunState.IN_PROGRESS else outcome
        elif outcome.state is RunState.COMPLETE:
            if self.span.name in _TEAMS:
                return self.last.get(Role.RUN, outcome)
            return outcome._replace(state=_STOPS.get(self._stop_reason(), outcome.state))
        return outcome

    def usage(self) -> dict[str, int]:
        """An agent's span has the tokens of all its invocations so far, which are left out."""
        return super().usage() if self.role is Role.MODEL else {}

    def _stop_reason(self) -> str:
        if reason := read.in_event(self.span, "gen_ai.choice", "finish_reason"):
            return str(reason)
        # It is the last field of the only message, so a long answer need not be parsed here.
        end = str(read.messages(self.span, "output"))[-60:]
        return end.rpartition('"finish_reason": "')[2].partition('"')[0]


def _result(value: Any) -> Any:
    match value := read.parse(value):
        case [{"type": "tool_call_response", "response": blocks}]:
            value = blocks
    match value := read.plain(value):
        case [{"json": data}]:
            return data
        case str():
            return read.parse(value.removesuffix("\n"))
    return value
