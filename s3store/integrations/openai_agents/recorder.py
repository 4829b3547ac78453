"""A trace processor that records each call of the SDK's `Runner` as a run.

Spans tell of the agents, tools and models within a call. They lack its input, its session and how
it ended, so those are read from the runner itself, through `RunnerCall`.
"""

import copy
import json
import logging
import sys
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Unpack

from agents import Usage
from agents.tracing import (
    Span,
    SpanError,
    Trace,
    TracingProcessor,
    get_current_span,
    get_current_trace,
    get_trace_provider,
)

from s3store import RunState
from s3store.archive import ArchiveLike
from s3store.integrations.openai_agents._runner import RunnerCall, runner_functions
from s3store.integrations.openai_agents.session import archive_of
from s3store.recording import Content, OpenCall, Options, RecordedRun, Recorder, guarded

log = logging.getLogger("s3store")

_MODEL_SPANS = ("generation", "response")
_HOSTED_TOOLS = {
    "code_interpreter_call": ("code", "outputs"),
    "file_search_call": ("queries", "results"),
    "image_generation_call": ("revised_prompt", "result"),
    "mcp_call": ("arguments", "output"),
    "web_search_call": ("action", "results"),
}
"""The items of a response for tools that OpenAI runs, with the fields of their input and output."""


@dataclass(eq=False)
class _Invocation:
    """One call of the runner."""

    runner: RunnerCall
    run: RecordedRun
    first: Span[Any]
    """Its task span, or its first agent's span if the SDK is set to make no task spans."""
    caller: OpenCall | None
    """The tool call that started it, if it is an agent that serves as a tool."""
    unrelated: BaseException | None
    """The exception that the program was handling when it called the runner."""
    agent: Span[Any] | None = None
    is_handing_off: bool = False
    model: OpenCall | None = None
    attempt: Span[Any] | None = None
    """The span of the open model call's last request, if the model makes spans."""
    tools: dict[str, OpenCall] = field(default_factory=dict)
    """The tool calls of the present turn, by the model's ids for them."""

    def exception(self) -> BaseException | str | None:
        """The exception that is passing through the runner, if any. See `traceable`."""
        error = sys.exception()
        return None if error is self.unrelated else self.traceable(error)

    def traceable(self, error: BaseException | None) -> BaseException | str | None:
        """The error, or only its class if the run's configuration forbids sensitive data."""
        hidden = isinstance(error, Exception) and not self.runner.traces_content
        return type(error).__name__ if hidden else error


@dataclass(slots=True)
class _Step:
    """A span that has started and not ended."""

    within: _Invocation
    tool: OpenCall | None
    """The tool call that the span is, or lies inside."""
    handled: BaseException | None = None
    """The tool's exception, if the SDK has turned it into a message for the model."""


class OpenAIRecorder(Recorder, TracingProcessor):  # type: ignore[misc]  # force_flush gives a bool.
    """Records each `Runner.run` as a run. Give it to the SDK's `add_trace_processor`.

    It takes the options of `s3store.recording.Recorder`. The SDK tells it nothing of a run whose
    tracing is disabled, so it logs a warning if it is made while all tracing is.
    """

    def __init__(self, archive: ArchiveLike = None, **options: Unpack[Options]) -> None:
        super().__init__(archive, **options)
        runner_functions()
        # Asking a provider makes it read the environment for good, so a copy of it is asked.
        if getattr(copy.copy(get_trace_provider()), "is_disabled", bool)():
            log.warning(
                "No runs will be recorded while the Agents SDK's tracing is disabled. To record "
                "without exporting to OpenAI, call set_tracing_disabled(False), and give the "
                "recorder to set_trace_processors."
            )
        self._steps: dict[str | None, _Step] = {}
        self._between_agents: dict[RunnerCall, _Invocation] = {}
        """The calls that are in a handoff, and have no task span by which to be found."""

    def on_trace_start(self, trace: Trace) -> None:
        """Do nothing: a trace may hold many runs, and a resumed run starts none."""

    def on_trace_end(self, trace: Trace) -> None:
        """Do nothing."""

    @guarded
    def on_span_start(self, span: Span[Any]) -> None:
        """Begin a run or a tool call, if the span is one."""
        above, kind = self._steps.get(span.parent_id), span.span_data.type
        if kind == "task" and (runner := RunnerCall.current()):
            self._steps[span.span_id] = _Step(self._start(runner, span, above), None)
        elif above:
            within = above.within
            step = self._steps[span.span_id] = _Step(within, above.tool)
            if kind == "function":
                step.tool = within.run.begin_tool_call(span.span_data.name, metadata=_agent(within))
                if within.runner.traces_content:
                    _watch_for_exception(span, step)
            elif kind in _MODEL_SPANS and within.model and not step.tool:
                within.attempt = span

    @guarded
    def on_agent_run_start(self, span: Span[Any]) -> None:
        """Note which agent has the turn."""
        if not (runner := RunnerCall.current()):
            return
        above = self._steps.get(span.parent_id)
        if above and above.within.runner == runner:
            within = above.within
        elif runner in self._between_agents:
            within = self._between_agents.pop(runner)
        else:
            within = self._start(runner, span, above)
        within.agent, within.is_handing_off = span, False
        self._steps[span.span_id] = _Step(within, None)

    @guarded
    def on_function_tool_call_id(self, span: Span[Any], call_id: str) -> None:
        """Note the model's id for a tool call."""
        if (step := self._steps.get(span.span_id)) and step.tool:
            step.within.tools[call_id] = step.tool
            step.tool.update(metadata={"call_id": call_id})

    @guarded
    def on_local_tool_start(self, span: Span[Any]) -> None:
        """Note a tool's input, which its span lacked when it started."""
        tool_span = get_current_span()
        if tool_span and (step := self._steps.get(tool_span.span_id)) and step.tool:
            step.tool.update(input=_arguments(getattr(tool_span.span_data, "input", None)))

    @guarded
    def on_model_call_start(self, span: Span[Any]) -> None:
        """Begin a model call. Its retries are a part of it."""
        if step := self._steps.get(span.span_id):
            self._end_model_call(within := step.within)
            within.tools.clear()
            name = within.runner.model_name
            within.model = within.run.begin_model_call(model=name, metadata=_agent(within))

    @guarded
    def on_model_call_end(self, span: Span[Any], usage: Usage) -> None:
        """End a model call, with the tokens that the runner counts for it."""
        if step := self._steps.get(span.span_id):
            step.within.model = step.within.model or step.within.run.begin_model_call()
            self._end_model_call(
                step.within,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cached_tokens=usage.input_tokens_details.cached_tokens,
                cache_write_tokens=getattr(usage.input_tokens_details, "cache_write_tokens", None),
                reasoning_tokens=usage.output_tokens_details.reasoning_tokens,
            )

    @guarded
    def on_span_end(self, span: Span[Any]) -> None:
        """End the run or the call that the span is, if it is one."""
        if not (step := self._steps.pop(span.span_id, None)):
            return
        within, data = step.within, span.span_data
        if data.type == "function" and step.tool:
            vars(span).pop("set_error", None)
            error = step.handled or within.exception() or _error(span)
            if "input" not in step.tool.fields:
                step.tool.update(input=_arguments(data.input))
            step.tool.finish(output=data.output, error=error)
        elif data.type == "handoff":
            within.is_handing_off = data.to_agent is not None
            about = {"from_agent": data.from_agent, "to_agent": data.to_agent}
            within.run.tool_call("handoff", error=_error(span), metadata=about)
        elif data.type == "task" and span is within.first:
            self._finish(within)
        elif span is within.agent:
            self._end_model_call(within)
            if within.first.span_data.type == "task":
                return
            if within.is_handing_off and within.exception() is None:
                self._between_agents[within.runner] = within
            else:
                self._finish(within)

    def _start(self, runner: RunnerCall, span: Span[Any], above: _Step | None) -> _Invocation:
        session = runner.session
        group_id = getattr(get_current_trace(), "group_id", None)
        run = self.start(
            parent=above.within.run if above else None,
            archive=archive_of(session),
            name=runner.agent_name,
            conversation_id=getattr(session, "session_id", None)
            or (None if above else group_id or runner.conversation_id),
            input=runner.input if runner.traces_content else None,
            metadata={"framework": "openai-agents", "trace_id": span.trace_id},
        )
        return _Invocation(runner, run, span, above.tool if above else None, sys.exception())

    def _end_model_call(self, within: _Invocation, **tokens: Any) -> None:
        call, attempt, within.model, within.attempt = within.model, within.attempt, None, None
        if call:
            data = attempt.span_data if attempt else None
            response = getattr(data, "response", None)
            model = getattr(response or data, "model", None)
            call.finish(model=model, error=within.exception() or _error(attempt), **tokens)
            for item in getattr(response, "output", None) or ():
                if item.type in _HOSTED_TOOLS:
                    _record_hosted(within, item, started_at=call.fields["started_at"])

    def _finish(self, within: _Invocation) -> None:
        runner, run, result = within.runner, within.run, within.runner.result
        if error := within.traceable(runner.stream_error) or within.exception():
            run.finish(error=error)
        elif result and result.interruptions:
            self._pause(within, result.interruptions)
        elif result and result.final_output is not None:
            run.finish(output=result.final_output if runner.traces_content else None)
        elif runner.stream_is_cancelled:
            run.finish(RunState.CANCELLED)
        else:
            run.finish(error=_error(within.agent))

    def _pause(self, within: _Invocation, approvals: list[Any]) -> None:
        """End a run that waits for approvals, and show which of its calls wait."""
        waiting = [within.tools.get(approval.call_id) for approval in approvals]
        for call in filter(None, [*waiting, within.caller]):
            call.update(status=RunState.NEED_CLARIFICATION)
        asked = [{"tool_name": item.name, "arguments": item.arguments} for item in approvals]
        output = {"interrupts": asked} if within.runner.traces_content else None
        within.run.finish(RunState.NEED_CLARIFICATION, output=output)


def _record_hosted(within: _Invocation, item: Any, started_at: datetime) -> None:
    """Record a tool that ran within a model call. It has no span, and so no timing of its own."""
    input, output = (getattr(item, name, None) for name in _HOSTED_TOOLS[item.type])
    within.run.tool_call(
        getattr(item, "name", None) or item.type.removesuffix("_call"),
        input=_arguments(input) if item.type == "mcp_call" else input,
        output=output,
        error=getattr(item, "error", None) or ("Failed" if item.status == "failed" else None),
        started_at=started_at,
        metadata={"call_id": item.id} | (_agent(within) or {}),
    )


def _watch_for_exception(span: Span[Any], step: _Step) -> None:
    """Note the exception for which the SDK marks a tool's span, as the span withholds its text.

    The span's error stays as the SDK sets it, so other processors learn nothing more.
    """
    set_error, unrelated = span.set_error, sys.exception()

    def note(error: SpanError) -> None:
        if sys.exception() is not unrelated:
            step.handled = sys.exception()
        set_error(error)

    vars(span)["set_error"] = note


def _agent(within: _Invocation) -> dict[str, str] | None:
    return {"agent": within.agent.span_data.name} if within.agent else None


def _arguments(text: str | None) -> Content | None:
    def parse(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:  # A model may write anything, and a shell tool takes no JSON.
            return text

    return None if text is None else Content(text, parse)


def _error(span: Span[Any] | None) -> str | None:
    if not (span and span.error):
        return None
    detail = (span.error.get("data") or {}).get("error")
    return f"{span.error['message']}: {detail}" if detail else span.error["message"]
