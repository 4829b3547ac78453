"""One span while it is being recorded, and its place among the others of its trace.

A `Step` follows each span. An agent's span becomes a run. A tool's or a model's span becomes a call
of the nearest run above it, whatever other spans lie between; with no run above, it is a run of its
own. The step whose run a span belongs to is its *owner*. A framework's subclass of `Step` says
where its spans differ from OpenTelemetry's conventions.

The same tokens often appear in several spans: an agent's sums up its model calls, and a framework
and a model's client may each describe one call. `_report_model` counts them once.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from typing import Any, NamedTuple, TypeVar

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, Span

from s3store import Archive, RunState
from s3store.integrations.otel import _conventions as read
from s3store.integrations.otel._conventions import Role
from s3store.recording import RecordedRun, Recorder, guarded

S = TypeVar("S", bound="Step")

# A span keeps its steps alive, one for each recorder. So a task that outlives its parent span
# still finds its run, and a span that is never ended leaves nothing behind.
_steps: weakref.WeakKeyDictionary[trace.Span, list["Step"]] = weakref.WeakKeyDictionary()
_GONE = ReadableSpan("")


class Outcome(NamedTuple):
    """How a run or a call ended."""

    state: RunState
    output: Any = None
    error: Exception | str | None = None


class Step:
    """Follows one span. This base class reads it by the conventions alone."""

    framework = "otel"

    def __init__(self, recorder: Recorder, span: Span, parent: "Step | None") -> None:
        self.recorder, self.parent = recorder, parent
        self.is_open = True
        self._span, self._ids = weakref.ref(span), span.get_span_context()
        self._role: Role | None = None
        # The run starts later, once the span has attributes. It must still get the recording scope
        # that holds now. An exception that is being handled now does not cancel this span.
        self._context, self._unrelated_error = copy_context(), sys.exception()
        self._run: RecordedRun | None = None
        self._conversation_id: str | None = None
        self._archive: Archive | None = None
        self._has_input = self._has_calls = False
        self._inner_calls: list[dict[str, Any]] = []
        """The model calls inside this model's span. They may be this same call, told twice."""
        self._tokens_recorded = False
        """Whether tokens were recorded for a span within this one."""
        self._is_total = False
        """Whether this run's own tokens were recorded, so that no span inside may add any."""
        self.last: dict[Role, Outcome] = {}
        """For a run: how its latest child run and model call ended, and any tool that waits."""
        _steps.setdefault(span, []).append(self)

    @property
    def span(self) -> ReadableSpan:
        """The span, or a blank one after its owner has dropped it."""
        return self._span() or _GONE

    @property
    def role(self) -> Role | None:
        """Whether the span becomes a run or a call, or None. Once known, it does not change."""
        if self._role is None and self.is_open:
            self._role = self.read_role()
        return self._role

    def above(self) -> Iterator["Step"]:
        """The steps around this one that have a role, the nearest first."""
        step = self.parent
        while step:
            if step.role:
                yield step
            step = step.parent

    # What a framework's subclass may read differently.

    def read_role(self) -> Role | None:
        """What the span is, as far as it says so yet."""
        return read.role(self.span)

    def name(self) -> str:
        """What the agent, the tool or the model is called."""
        if self.role is Role.RUN:
            return read.name(self.span, "gen_ai.workflow.name", "gen_ai.agent.name")
        if self.role is Role.TOOL:
            return read.name(self.span, "gen_ai.tool.name")
        return read.name(self.span, "gen_ai.response.model", "gen_ai.request.model")

    def input(self) -> Any:
        """What the agent, the tool or the model was given, or None if the span does not say."""
        arguments = read.attribute(self.span, "gen_ai.tool.call.arguments")
        return read.content(arguments) or read.prompt(self.span)

    def output(self) -> Any:
        """What it gave back, or None if the span does not say."""
        result = read.attribute(self.span, "gen_ai.tool.call.result")
        return read.content(result) or read.answer(self.span)

    def outcome(self, cancellation: str | None) -> Outcome:
        """How the span ended. `cancellation` is the class of any exception that cut it short."""
        if cancellation:
            return Outcome(RunState.CANCELLED)
        error = read.failure(self.span)
        return Outcome(RunState.FAILED if error else RunState.COMPLETE, self.output(), error)

    def usage(self) -> dict[str, int]:
        """The tokens that the span itself accounts for."""
        return read.usage(self.span)

    def link(self, archive: Archive, conversation_id: str) -> None:
        """Learn where the session of this run is stored."""
        if self.role is Role.RUN and self._archive is None:
            self._archive, self._conversation_id = archive, conversation_id
            if self._run:
                self._run.place(archive)
                self._run.update(conversation_id=conversation_id)

    # What happens to every span.

    def apply(self, change: Callable[[], object]) -> None:
        """Make a change under the recorder's lock. An exception is logged, and never raised."""
        with self.recorder.backlog.lock:
            guarded(lambda _: change())(self.recorder)

    def begin(self) -> None:
        """Handle the span's start. The spans around it have their attributes by now."""
        if self.role is Role.TOOL:
            self.report_open()  # This gives the calls the order in which they began.
        elif (outer := next(self.above(), None)) and outer.role is Role.RUN:
            outer.run()
        if self.role:
            self.recorder.soon(lambda: self.apply(self.report_open))

    def report_open(self) -> None:
        """Report a span that is still open, so that it is seen even if the process is killed."""
        if self.is_open and self.role:
            self._owner().run()
            if self.role is Role.TOOL:
                self._report_tool(Outcome(RunState.IN_PROGRESS))

    def end(self) -> None:
        """Handle the span's end: record its call, or finish its run."""
        if self.role:
            owner, outcome = (
                self._owner(),
                self.outcome(read.cancellation(self.span, self._unrelated_error)),
            )
            owner.run()
            if self.role is Role.TOOL:
                self._report_tool(outcome)
            elif self.role is Role.MODEL:
                self._report_model(outcome)
            elif not self._tokens_recorded and self.usage():
                self._report_model(outcome)  # A remote agent has its tokens only in this span.
                self._is_total = True
            if owner is self:
                self._finish(outcome)
            self._leave_outcome(outcome)
        self.is_open, self._unrelated_error = False, None
        self._context = Context()

    def run(self) -> RecordedRun:
        """This step's own run, which the first call starts."""
        if self._run is None:
            outer = next((step._owner() for step in self.above()), None)
            parent = outer.run() if outer else None
            # Frameworks make up a conversation for a subagent, under which nothing is stored.
            if outer and not self._conversation_id:
                self._conversation_id = outer._conversation_id
            self._run = self._context.copy().run(
                self.recorder.start,
                parent=parent,
                archive=self._archive,
                name=self.name(),
                conversation_id=self._conversation(),
                started_at=read.timing(self.span)["started_at"],
                metadata={
                    "framework": self.framework,
                    "trace_id": f"{self._ids.trace_id:032x}",
                    "span_id": self._id,
                },
            )
            self.offer_input(self.input())
        return self._run

    def offer_input(self, input: Any) -> None:
        """Give the run this input, unless it has one."""
        run = self.run()
        if input is not None and not self._has_input:
            self._has_input = True
            run.update(input=input)

    @property
    def _id(self) -> str:
        return f"{self._ids.span_id:016x}"

    def _conversation(self) -> str | None:
        named = read.attribute(self.span, "gen_ai.conversation.id", "session.id")
        self._conversation_id = self._conversation_id or (str(named) if named else None)
        return self._conversation_id

    def _owner(self) -> "Step":
        """The step whose run this one belongs to: the nearest agent, or else the outermost call."""
        steps = [self, *self.above()]
        return next((step for step in steps if step.role is Role.RUN), steps[-1])

    def _finish(self, outcome: Outcome) -> None:
        state, output, error = outcome
        inner = self.last.get(Role.MODEL) or self.last.get(Role.RUN)
        if output is None and state is RunState.COMPLETE and inner:
            output = inner.output
        self.offer_input(self.input())
        self.run().finish(
            state,
            name=self.name(),
            conversation_id=self._conversation(),
            output=output,
            error=error,
            duration=read.timing(self.span)["duration"],
        )
        self.last.clear()

    def _leave_outcome(self, outcome: Outcome) -> None:
        """Give this span's outcome to the run around it, whose own span may not tell one."""
        owner = next((step._owner() for step in self.above()), None)
        if owner is None or not owner.is_open or self.role is None:
            return
        if self.role is Role.MODEL:
            owner.last.clear()  # The agent has gone on from whatever came before.
            if not owner._has_calls:  # Some agents' spans have no input, or only at their end.
                owner.offer_input(self.input())
        owner._has_calls = True
        if self.role is not Role.TOOL or outcome.state is RunState.NEED_CLARIFICATION:
            owner.last[self.role] = outcome

    def _report_tool(self, outcome: Outcome) -> None:
        outer = next(self.above(), None)
        if outer and outer.role is Role.TOOL and outer.name() == self.name():
            return  # A second layer, such as an MCP client, describes the same call.
        call_id = read.attribute(self.span, "gen_ai.tool.call.id")
        self._owner().run().tool_call(
            self.name(),
            id=self._id,
            input=self.input(),
            output=outcome.output,
            error=outcome.error,
            status="SUCCESS" if outcome.state is RunState.COMPLETE else str(outcome.state),
            metadata=call_id and {"call_id": call_id},
            **read.timing(self.span),
        )

    def _report_model(self, outcome: Outcome) -> None:
        """Record the call once, although a framework and a model's client may each describe it."""
        usage = {} if any(step._is_total for step in self.above()) else self.usage()
        call = {
            "id": self._id,
            "model": read.attribute(self.span, "gen_ai.response.model", "gen_ai.request.model"),
            "provider": read.attribute(self.span, "gen_ai.provider.name", "gen_ai.system"),
            "error": outcome.error,
            **read.timing(self.span),
            **usage,
        }
        if outcome.state is RunState.CANCELLED and not usage:
            call["metadata"] = {"status": str(outcome.state)}
        # Of two spans for one call, the outer is the framework's. It wins if it has any tokens.
        has_counts = any(usage.values()) or not self._inner_calls
        calls, self._inner_calls = [call] if has_counts else self._inner_calls, []
        outer = next(self.above(), None)
        if self._tokens_recorded or (outer and outer.role is Role.MODEL and outer._tokens_recorded):
            return
        if self.role is Role.MODEL and outer and outer.role is Role.MODEL and outer.is_open:
            outer._inner_calls += calls
            return
        for call in calls:
            self._owner().run().model_call(**call)
        self._note_tokens(any(c.get("input_tokens") or c.get("output_tokens") for c in calls))

    def _note_tokens(self, has_tokens: bool) -> None:
        """Note that tokens were recorded, here and in the outer steps that would sum them up."""
        self._tokens_recorded, is_direct, step = has_tokens, True, self.parent
        while step and has_tokens:
            # A model's span may stay open around its tools. It does not sum up their model calls.
            is_direct &= step.role not in (Role.TOOL, Role.RUN)
            step._tokens_recorded |= is_direct or step.role is Role.RUN
            step = step.parent


def tell(kind: type[S], change: Callable[[S], object]) -> None:
    """Apply a change to the current span's steps of this kind. Without a recorder it has none."""
    for step in _steps.get(trace.get_current_span(), ()):
        if isinstance(step, kind):
            step.apply(lambda: change(step))  # noqa: B023


def link_session(archive: Archive, conversation_id: str) -> None:
    """Say that the agent whose span is current stores its session as this conversation.

    A `SpanRecorder` then links the run to it, and stores the run in the same scope. Call this as
    the invocation begins, before any request.
    """
    tell(Step, lambda step: step.link(archive, conversation_id))
