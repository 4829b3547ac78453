import importlib
import sys

import pytest

FRAMEWORKS = {"strands": "strands", "adk": "google.adk", "pydantic_ai": "pydantic_ai"}


def forget_tracers():
    """Drop what the frameworks have cached of a global provider."""
    if strands := sys.modules.get("strands.telemetry.tracer"):
        strands._tracer_instance = None
    if adk := sys.modules.get("google.adk.telemetry.tracing"):
        adk.tracer._real_tracer = None
    if pydantic_ai := sys.modules.get("pydantic_ai"):
        pydantic_ai.Agent.instrument_all(False)


@pytest.fixture
def untraced(request, monkeypatch):
    """A process that has no tracer provider yet."""
    if "framework" in request.fixturenames:
        # Imported under one test's provider, ADK would keep that provider's tracer for good.
        request.getfixturevalue("framework")
    trace = pytest.importorskip("opentelemetry.trace")
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", trace.Once())
    forget_tracers()
    yield
    forget_tracers()


@pytest.fixture
def recorder(untraced, memory):
    return pytest.importorskip("s3store.integrations.otel").SpanRecorder(memory).install()


@pytest.fixture
def stored(recorder):
    """Gives the runs in a scope, the first begun first, once all events are stored."""

    def runs(archive=recorder.archive):
        assert recorder.force_flush() and recorder.stats().lost == 0
        return sorted(archive.runs.iter(), key=lambda run: run.started_at)

    return runs


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    """The module that has the scripted agent on one framework."""
    pytest.importorskip(FRAMEWORKS[request.param])
    return importlib.import_module(f"tests.integrations.otel.on_{request.param}")


@pytest.fixture
def chat(framework, recorder):
    return framework.Chat(recorder.archive)
