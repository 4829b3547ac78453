"""How the ADK integration lays out a session's state and files, for code that cannot import ADK."""

from collections.abc import Mapping
from typing import Any

from s3store.readable.form import ReadableMessage

STATE_STORE = "adk-state"
"""The reserved store with the `app:` state in an app's scope, and the `user:` state in a user's."""
USER_PREFIX = "user:"
"""How the name of a file starts that belongs to a user, and not to one session."""
USER_FILES = "user", "files"
"""The scope, inside the user's, and the conversation in it that own the user's files."""

OWN_STATE = "state/"
"""Starts the keys of a conversation's metadata that hold the session's own state."""
INTENTS = "shared/"
"""Starts the keys that hold the session's latest changes to `app:` and `user:` state."""
UPDATED = "last_update_time"
"""The key that holds the session's time."""


def session_state(metadata: Mapping[str, Any]) -> dict[str, Any] | None:
    """A session's own state, or None if the metadata is not that of an ADK session."""
    others = {key for key in metadata if not key.startswith((OWN_STATE, INTENTS))}
    return under(OWN_STATE, metadata) if others == {UPDATED} else None


def is_file(metadata: Mapping[str, Any]) -> bool:
    """Whether ADK saved the artifact that has this metadata."""
    return metadata.keys() >= {"part", "body"}


def saved_files(message: ReadableMessage) -> list[tuple[str, int]]:
    """The name and ADK's version of each file that an event says was saved."""
    # The actions of an event without content are its only part.
    for actions in message.details.get("actions"), *(part.value for part in message.parts[:1]):
        match message.shape, actions:
            case "adk", {"artifact_delta": dict(files)}:
                return [(str(name), n) for name, n in files.items() if type(n) is int]
    return []


def under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The items whose keys start with the prefix, with the prefix taken off."""
    return {k.removeprefix(prefix): value for k, value in values.items() if k.startswith(prefix)}
