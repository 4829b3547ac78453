"""How a framework's store tells a recorder in which scope a conversation is.

Pydantic AI's store is called before a run and not during it, so it cannot reach the run's span. It
leaves a note in the task's context instead, which the recorder reads when the run starts.
"""

from contextvars import ContextVar

from s3store import Archive

_last: ContextVar[tuple[Archive, str] | None] = ContextVar("last_loaded", default=None)


def note_loaded(archive: Archive, conversation_id: str) -> None:
    """Note that the present task has asked a store on this archive for the conversation."""
    _last.set((archive, conversation_id))


def last_loaded() -> tuple[Archive, str] | None:
    """The archive and the id that the present task has noted last, if any."""
    return _last.get()
