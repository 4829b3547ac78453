"""Where the spans of ADK differ from the conventions.

By default they have no content, and they never show an interrupt, or a failure that a callback
handled. So this module also wraps five of ADK's functions, to see their arguments. What it sees
goes only to the recorder and not into the spans, which other exporters may read.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import Span

from s3store import Archive, RunState
from s3store.extras import private_name
from s3store.integrations.otel import _conventions as read
from s3store.integrations.otel._conventions import Role
from s3store.integrations.otel._step import Outcome, Step, tell
from s3store.recording import Content, Recorder

if TYPE_CHECKING:
    from google.adk.agents import InvocationContext
    from google.adk.events import Event

_LEGACY_RUNNER = "invocation"


class AdkStep(Step):
    """A span of ADK, in either version of its schema."""

    framework = "adk"

    def __init__(self, recorder: Recorder, span: Span, parent: Step | None) -> None:
        super().__init__(recorder, span, parent)
        self._is_runner = not span.name.startswith("invoke_agent")
        self._invocation: InvocationContext | None = None
        self._first_event = 0
        self._authors = {self.name()} if not self._is_runner else set()
        """This agent and those that it has started."""
        self._input: Any = None
        self._tool_outcome = Outcome(RunState.COMPLETE)
        """How a tool ended, as far as its span does not say."""

    def begin(self) -> None:
        """Note where in its runner's session this agent's events will start."""
        self.apply(_listen)
        if self.role is Role.RUN:
            runs = [step for step in self.above() if isinstance(step, AdkStep)]
            for step in runs:
                step._authors |= self._authors
            if invocation := next((step._invocation for step in runs if step._invocation), None):
                self._follow(invocation)
        super().begin()

    def end(self) -> None:
        """Let go of the session."""
        super().end()
        self._invocation = self._input = None
        self._tool_outcome = Outcome(RunState.COMPLETE)

    def read_role(self) -> Role | None:
        """A runner's span and that of the agent which it runs are one run."""
        if self.span.name == _LEGACY_RUNNER:
            return Role.RUN
        if self.span.name in ("call_llm", "execute_tool (merged)"):
            return None
        role, outer = super().read_role(), next(self.above(), None)
        if role is Role.RUN and isinstance(outer, AdkStep) and outer.role is Role.RUN:
            is_same = outer._invocation is None or outer.name() == read.name(self.span)
            return None if outer._is_runner and is_same else role
        return role

    def name(self) -> str:
        """The earlier schema does not name a runner's agent."""
        if self.span.name == _LEGACY_RUNNER and self._invocation:
            return getattr(self._invocation.agent, "name", _LEGACY_RUNNER)
        return super().name()

    def input(self) -> Any:
        """A runner's new message, or a tool's arguments."""
        return super().input() if self._input is None else self._input

    def outcome(self, cancellation: str | None) -> Outcome:
        """A tool's outcome comes from the wrapped functions, and an agent's from its events."""
        outcome = super().outcome(cancellation)
        if self.role is Role.TOOL and not cancellation:
            state, output, error = self._tool_outcome
            if isinstance(outcome.error, str) and isinstance(output, dict):
                error = error or str(output.get("error") or outcome.error)
            error = error or outcome.error
            return Outcome(RunState.FAILED if error else state, output or outcome.output, error)
        if self._invocation is None or outcome.error:
            return outcome
        if self._invocation.is_aborted:
            return Outcome(RunState.CANCELLED)
        events = self._events(self._invocation)
        if waiting := [event for event in events if event.long_running_tool_ids]:
            return Outcome(RunState.NEED_CLARIFICATION, _said(waiting[-1]))
        last = events[-1] if events else None
        if last is None or not last.is_final_response():
            return outcome
        if last.error_code and not last.content:
            return Outcome(RunState.FAILED, error=f"{last.error_code}: {last.error_message or ''}")
        # Callers often leave the stream at the final response, which cancels nothing.
        if cancellation in (None, "GeneratorExit") or last.author == self.name():
            return Outcome(RunState.COMPLETE, _said(last))
        return outcome

    def report_open(self) -> None:
        """Wait with a runner's run until its session tells in which user's scope it belongs."""
        if not (self.role is Role.RUN and self._is_runner and self._invocation is None):
            super().report_open()

    def on_user_message(self, invocation_context: "InvocationContext", **_: Any) -> None:
        """The runner has loaded its session, and is about to store the new message."""
        if run := self._run_step():
            run._follow(invocation_context)
            session = invocation_context.session
            if archive := _archive_of(invocation_context.session_service):
                run.link(archive.scope(session.app_name, session.user_id), session.id)
            run.report_open()

    def before_run(self, invocation_context: "InvocationContext", **_: Any) -> None:
        """The runner has stored the new message, as its plugins left it."""
        self.on_user_message(invocation_context)  # An invocation may be resumed without one.
        if run := self._run_step():
            for event in invocation_context.session.events[-1:]:
                if event.author == "user":
                    run._input = _said(event)
            run.offer_input(run._input)

    def before_tool(self, tool_args: dict[str, Any], **_: Any) -> None:
        """A tool is about to be called."""
        self._input = tool_args

    def on_tool_error(self, error: Exception, **_: Any) -> None:
        """A tool has raised an error, which a callback may yet turn into an answer."""
        self._tool_outcome = Outcome(RunState.FAILED, error=error)

    def after_tool(
        self, tool: Any, args: dict[str, Any], function_response_event: "Event | None", **_: Any
    ) -> None:
        """A tool's span is about to end."""
        self._input, waits, output = args, tool.is_long_running, None
        if event := function_response_event:
            waits |= bool(
                event.actions.requested_tool_confirmations or event.actions.requested_auth_configs
            )
            output = next((answer.response for answer in event.get_function_responses()), None)
        state = RunState.NEED_CLARIFICATION if waits else RunState.COMPLETE
        self._tool_outcome = Outcome(state, output, self._tool_outcome.error)

    def _run_step(self) -> "AdkStep | None":
        """The step of this span's run: itself, or its runner's if the two are one run."""
        step = self if self.role else next(self.above(), None)
        return step if isinstance(step, AdkStep) and step.role is Role.RUN else None

    def _follow(self, invocation: "InvocationContext") -> None:
        self._invocation, self._first_event = invocation, len(invocation.session.events)

    def _events(self, invocation: "InvocationContext") -> list["Event"]:
        """What this run has added to the session, without bare changes of state."""
        return [
            event
            for event in invocation.session.events[self._first_event :]
            if (self._is_runner or event.author in self._authors)
            and (event.content or event.error_code or event.output is not None)
        ]


def _archive_of(service: object) -> Archive | None:
    """The archive of our session service, also behind a wrapper such as ADK's buffered one."""
    from s3store.integrations.adk import AdkSessionService

    services = [service, *vars(service).values()]
    return next((s.archive for s in services if isinstance(s, AdkSessionService)), None)


def _said(event: "Event") -> Any:
    if event.output is not None or not event.content:
        return event.output
    return Content([part for part in event.content.parts or () if not part.thought], _plain)


def _plain(parts: list[Any]) -> Any:
    return read.plain([part.model_dump(exclude_none=True) for part in parts])


@cache
def _listen() -> None:
    """Wrap ADK's functions, so that the current span's step hears of each call of them."""
    plugins = "google.adk.plugins.plugin_manager:PluginManager"
    _tap(plugins, "run_on_user_message_callback", AdkStep.on_user_message)
    _tap(plugins, "run_before_run_callback", AdkStep.before_run)
    _tap(plugins, "run_before_tool_callback", AdkStep.before_tool)
    _tap(plugins, "run_on_tool_error_callback", AdkStep.on_tool_error)
    _tap("google.adk.telemetry:tracing", "trace_tool_call", AdkStep.after_tool)


@cache
def _tap(path: str, name: str, listener: Callable[..., None]) -> None:
    original = private_name("google-adk", f"{path}.{name}")

    @wraps(original)
    def tapped(*args: Any, **keywords: Any) -> Any:
        tell(AdkStep, lambda step: listener(step, **keywords))
        return original(*args, **keywords)

    setattr(private_name("google-adk", path), name, tapped)
