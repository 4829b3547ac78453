"""The one private name of ADK that the integration needs.

A session service keeps its revision of a `Session` in `_storage_update_marker`. Copies of the
session carry it along, and so does `BufferedSessionService`.
"""

from google.adk.sessions import Session

from s3store.extras import private_name

_ATTRIBUTE = "_storage_update_marker"
_OURS = "s3store:"

private_name("google-adk", f"google.adk.sessions:Session.{_ATTRIBUTE}")


def version_of(session: Session) -> int | None:
    """The version of the conversation that the session was loaded at, if it says."""
    marker = getattr(session, _ATTRIBUTE, None) or ""
    return int(marker.removeprefix(_OURS)) if marker.startswith(_OURS) else None


def set_version(session: Session, version: int) -> None:
    """Note in the session which version of its conversation it reflects."""
    setattr(session, _ATTRIBUTE, f"{_OURS}{version}")
