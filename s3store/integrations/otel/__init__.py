"""OpenTelemetry: runs from the GenAI spans of Strands, ADK, Pydantic AI and anything else."""

from s3store.extras import requires

with requires("otel"):
    from s3store.integrations.otel._step import link_session
    from s3store.integrations.otel.recorder import SpanRecorder

__all__ = ["SpanRecorder", "link_session"]
