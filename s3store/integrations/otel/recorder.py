"""The span processor that records runs."""

import logging
import weakref
from functools import cached_property
from typing import Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from s3store import InvalidValueError
from s3store.integrations.otel import _pydantic_ai
from s3store.integrations.otel._adk import AdkStep
from s3store.integrations.otel._step import Step
from s3store.integrations.otel._strands import StrandsStep
from s3store.recording import Recorder, guarded

log = logging.getLogger("s3store")

# The frameworks that need more than the conventions, by the names of their tracers.
_FRAMEWORKS: dict[str, type[Step]] = {
    "gcp.vertex.agent": AdkStep,
    "pydantic-ai": _pydantic_ai.PydanticStep,
    "strands.telemetry.tracer": StrandsStep,
}


class SpanRecorder(Recorder, SpanProcessor):
    """Records each invocation of an agent that emits OpenTelemetry's GenAI spans as a run.

    Call `install`, or add it to a provider with `provider.add_span_processor(recorder)`. It takes
    an archive or a URL, and the options of every `Recorder`.
    """

    def install(self) -> Self:
        """Record this process's agents from here on, in place of any recorder installed before.

        The recorder joins the global tracer provider, which is made if there is none. Pydantic
        AI's spans are turned on if they are off, and then go to this recorder alone.
        """
        if isinstance(_new_provider().get_tracer(__name__), trace.NoOpTracer):
            log.warning("No runs will be recorded, because OTEL_SDK_DISABLED is set.")
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(_new_provider())
        provider = trace.get_tracer_provider()
        if not hasattr(provider, "add_span_processor"):
            raise InvalidValueError(
                f"The global tracer provider, a {type(provider).__name__}, takes no processors."
            )
        if switch := _installed.get(provider):
            switch.recorders = [self, *switch.recorders]
        else:
            _installed[provider] = switch = _Switch([self])
            provider.add_span_processor(switch)
            # Its spans hold prompts, which the provider's exporters were not meant to get.
            private = _new_provider()
            private.add_span_processor(switch)
            _pydantic_ai.instrument(private)
        return self

    @guarded
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Begin to follow a span. The tracer provider calls this."""
        scope = span.instrumentation_scope
        kind = _FRAMEWORKS.get(scope.name if scope else "", Step)
        with self.backlog.lock:
            step = kind(self, span, self._step_of(span.parent))
            self._steps[_key(span.get_span_context())] = step
            step.begin()

    @guarded
    def on_end(self, span: ReadableSpan) -> None:
        """Record what a span has become. The tracer provider calls this."""
        if (step := self._step_of(span.context)) and step.is_open:
            step.apply(step.end)

    @cached_property
    def _steps(self) -> weakref.WeakValueDictionary[tuple[int, int], Step]:
        return weakref.WeakValueDictionary()

    def _step_of(self, ids: trace.SpanContext | None) -> Step | None:
        return self._steps.get(_key(ids)) if ids else None


class _Switch(SpanProcessor):
    """The one processor that `install` adds. It passes spans to the latest installed recorder.

    A provider cannot drop a processor, so a recorder could not be replaced without this.
    """

    def __init__(self, recorders: list[SpanRecorder]) -> None:
        self.recorders = recorders
        """The newest first. The others still finish the runs that they began."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        following = [recorder for recorder in self.recorders if recorder._step_of(span.parent)]
        (following or self.recorders)[0].on_start(span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        for recorder in self.recorders:
            recorder.on_end(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        flushed = [recorder.force_flush(timeout_millis) for recorder in self.recorders]
        return all(flushed)

    def shutdown(self) -> None:
        for recorder in self.recorders:
            recorder.shutdown()


_installed: weakref.WeakKeyDictionary[trace.TracerProvider, _Switch] = weakref.WeakKeyDictionary()


def _new_provider() -> TracerProvider:
    """A provider that keeps every span, also under a remote parent that was not sampled."""
    return TracerProvider(ALWAYS_ON, shutdown_on_exit=False)


def _key(ids: trace.SpanContext) -> tuple[int, int]:
    return ids.trace_id, ids.span_id
