"""An ADK session's stored form.

An event is a message. The session's own state is the conversation's metadata under `state/`.
"""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

from google.adk.events import Event
from google.adk.sessions import Session, State

from s3store import Conversation, NewMessage, codec
from s3store.integrations.adk._private import set_version
from s3store.readable.adk import OWN_STATE, UPDATED, under

_SCOPED = (State.APP_PREFIX, State.USER_PREFIX, State.TEMP_PREFIX)
_AUTH = "requested_auth_configs"


def to_session(
    app_name: str, user_id: str, conversation: Conversation, shared: Mapping[str, Any]
) -> Session:
    """The session without its events. `shared` is its `app:` and `user:` state."""
    session = Session(
        id=conversation.id,
        app_name=app_name,
        user_id=user_id,
        state=under(OWN_STATE, conversation.metadata) | copy.deepcopy(dict(shared)),
        last_update_time=last_update_time(conversation),
    )
    set_version(session, conversation.version)
    return session


def last_update_time(conversation: Conversation) -> float:
    """The timestamp of the session's last event, or else of its creation."""
    return float(conversation.metadata.get(UPDATED, conversation.updated_at.timestamp()))


def to_metadata(state: Mapping[str, Any], time: float) -> dict[str, Any]:
    """The metadata that sets the session's own keys of `state`, and its time."""
    own = {OWN_STATE + key: value for key, value in state.items() if not key.startswith(_SCOPED)}
    return own | {UPDATED: time}


def to_message(event: Event) -> NewMessage:
    """The event without `temp:` state. Its id is a hash, which recognises a second delivery."""
    data = event.model_dump(exclude_none=True, exclude={"actions": {"state_delta"}})
    data["actions"]["state_delta"] = {
        key: value
        for key, value in event.actions.state_delta.items()
        if not key.startswith(State.TEMP_PREFIX)
    }
    # Without its aliases, an auth scheme would come back as a custom one.
    auth = event.actions.model_dump(include={_AUTH}, by_alias=True, exclude_none=True)
    [data["actions"][_AUTH]] = auth.values()
    data = codec.lenient(data)
    return NewMessage(data, id=hashlib.sha256(codec.dumps(data)).hexdigest()[:32])
