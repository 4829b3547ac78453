"""The private names of ADK that the integration needs.

A session service keeps its revision of a `Session` in `_storage_update_marker`. Copies of the
session carry it along, and so does `BufferedSessionService`.

An agent that runs as a tool gets a session that is thrown away. Only its artifact service leads
back to the invocation that called it.
"""

from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.sessions import Session

from s3store.extras import private_name

_ATTRIBUTE = "_storage_update_marker"
_OURS = "s3store:"

private_name("google-adk", f"google.adk.sessions:Session.{_ATTRIBUTE}")
_Forwarding = private_name(
    "google-adk", "google.adk.tools._forwarding_artifact_service:ForwardingArtifactService"
)


def version_of(session: Session) -> int | None:
    """The version of the conversation that the session was loaded at, if it says."""
    marker = getattr(session, _ATTRIBUTE, None) or ""
    return int(marker.removeprefix(_OURS)) if marker.startswith(_OURS) else None


def set_version(session: Session, version: int) -> None:
    """Note in the session which version of its conversation it reflects."""
    setattr(session, _ATTRIBUTE, f"{_OURS}{version}")


def outermost(context: ReadonlyContext) -> InvocationContext:
    """The invocation with the user's session: this one, or the one that calls it as a tool."""
    invocation = context._invocation_context
    while isinstance(service := invocation.artifact_service, _Forwarding):
        invocation = service.tool_context._invocation_context
    return invocation
