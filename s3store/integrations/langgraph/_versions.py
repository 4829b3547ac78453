"""Channel versions, in the form that LangGraph's database savers use.

LangGraph compares a thread's versions with one another, so they must all be of one type. A thread
can move between savers only if both write text: a count padded with zeros, a dot and a random tail.
"""

import secrets
from typing import Any

_KEEP_NUMBERS = "keeps_numeric_versions"
"""A field of a stored state which says that a caller gave its versions as numbers.

Release 0.1.0 made numeric versions itself. Those lack this field, and are turned into text.
"""


def following(version: Any) -> Any:
    """The next version, of the same type. The tail tells apart the versions of two branches."""
    if isinstance(version, int | float):
        return version + 1
    count = int(version.partition(".")[0]) if version else 0
    return f"{count + 1:032}.{secrets.token_hex(3)}"


def to_store(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint as it is to be stored."""
    return checkpoint | {_KEEP_NUMBERS: True} if _as_text(checkpoint) else checkpoint


def restore(checkpoint: dict[str, Any], *, to_run: bool) -> None:
    """Prepare a stored checkpoint for its reader. One that a graph will run on always gets text."""
    if not checkpoint.pop(_KEEP_NUMBERS, False) or to_run:
        checkpoint.update(_as_text(checkpoint))


def _as_text(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's fields that have numbers for versions, with text in their place."""
    fields = {key: checkpoint.get(key) for key in ("channel_versions", "versions_seen")}
    return {key: text for key, value in fields.items() if (text := _convert(value)) != value}


def _convert(value: Any) -> Any:
    if type(value) is dict:
        return {key: _convert(item) for key, item in value.items()}
    return f"{value:049.16f}" if type(value) in (int, float) else value
