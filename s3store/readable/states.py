"""Finding the messages in the state of a checkpoint, which may be any value."""

from collections.abc import Collection
from typing import Any

from s3store.readable.shapes import translate

_MAIN = "messages"
_INPUT = "__start__"  # LangGraph's channel for an input that no node has taken up yet.
_ROLES = ("user", "assistant", "system", "tool")
_SHORT_ROLES = ("user", "human", "assistant", "ai", "system", "developer")


def channels(state: Any) -> dict[Any, Any]:
    """A state as a dict. A state that is itself a list of messages is put under `messages`."""
    return state if type(state) is dict else {_MAIN: state} if holds_messages(state) else {}


def lists_of_messages(state: Any) -> dict[str, list[Any]]:
    """The item `messages` of a plain state, and then each other list that holds messages."""
    found = channels(state)
    main = {_MAIN: found[_MAIN]} if type(found.get(_MAIN)) is list else {}
    return main | {
        name: value
        for name, value in found.items()
        if type(name) is str and name not in (_MAIN, _INPUT) and holds_messages(value)
    }


def worth_replaying(deltas: Collection[str], state: dict[str, Any]) -> list[str]:
    """The delta channels that may hold the messages. Replaying one reads many checkpoints."""
    named = [name for name in deltas if "message" in name]
    return named if named or _MAIN in state else [*deltas]


def is_pair(item: Any) -> bool:
    """Whether this is LangChain's shorthand for a message, such as `("user", "Hello")`."""
    return type(item) in (list, tuple) and len(item) == 2 and item[0] in _SHORT_ROLES


def spelled_out(item: Any) -> Any:
    """The message that a pair stands for. Anything else stays as it is."""
    return {"role": item[0], "content": item[1]} if is_pair(item) else item


def holds_messages(value: Any) -> bool:
    """Whether a list starts or ends with something that was clearly said by someone."""
    if type(value) is not list:
        return False
    ends = (translate(spelled_out(item)) for item in value[:1] + value[-1:])
    return any(end.role in _ROLES and any(p.kind != "data" for p in end.parts) for end in ends)
