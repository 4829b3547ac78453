"""Finding the output of which a message shows only a preview, and leading to its page."""

import re
from functools import partial
from heapq import nsmallest

from starlette.responses import Response

from s3store import NotFoundError
from s3store.archive import at_once
from s3store.ui.messages import SILENT_CUT
from s3store.ui.pages._reads import is_absent, outcomes, required
from s3store.ui.pages.conversations import find_message
from s3store.ui.visit import Visit

_CANDIDATES = 8
"""How many outputs are read and compared with a preview that names none."""
_LEAST_SHARED = 0.9
"""The share of a preview's words that its output must have. A cut breaks a few words."""


def named(visit: Visit) -> Response:
    """Lead to the output whose id a preview's notice gives. The notice names no scope or owner.

    It tries the conversation's own outputs, then the scope's, and then the same in each scope
    further out. That is because an ADK session is in its user's scope, while its tools may save
    through the plain archive.
    """
    id, owners = visit["id"], dict.fromkeys([visit.query.get("conversation") or None, None])
    scopes = [visit.scope[:depth] for depth in range(len(visit.scope), -1, -1)]
    places = [(scope, owner) for scope in scopes for owner in owners]
    reads = (
        partial(visit.root.scope(*scope).outputs.info, id, conversation_id=owner)
        for scope, owner in places
    )
    for (scope, owner), info in zip(places, outcomes(visit, *reads), strict=True):
        if not is_absent(info):
            fields = {"id": required(info).id, "offset": visit.number("offset") or None}
            return visit.redirect("output", scope=scope, conversation=owner, **fields)
    raise NotFoundError(
        f"There is no output {id!r} in this scope or around it. It may have expired."
    )


def unnamed(visit: Visit) -> Response:
    """Lead to the output behind a preview of harness-utils, which names no id.

    Of the tool's outputs that were saved nearest in time, it takes the one that has most of the
    preview's words.
    """
    message, outputs, index = find_message(visit), visit.archive.outputs, visit.number("part")
    if index >= len(message.parts):
        raise NotFoundError(f"The message {message.id!r} has no part {index}.")
    part = message.parts[index]
    saved = [
        info for info in outputs.iter(on_damage=lambda _: None) if info.id.startswith("output_")
    ]
    by_tool = [info for info in saved if info.id.startswith(f"output_{part.name}_")] or saved
    near = nsmallest(_CANDIDATES, by_tool, lambda info: abs(info.saved_at - message.created_at))
    wanted = _words(SILENT_CUT.sub(" ", part.text))

    def shared_with(id: str) -> int:
        return len(wanted & _words(outputs.get(id)))

    shared = at_once(visit.archive, *(partial(shared_with, info.id) for info in near))
    if not shared or max(shared) < _LEAST_SHARED * len(wanted) - 2:
        raise NotFoundError("No stored output matches this text. It may have expired.")
    return visit.redirect("output", id=near[shared.index(max(shared))].id)


def _words(text: str) -> set[str]:
    """The text's ASCII words. They stay the same when harness-utils writes JSON anew to cut it."""
    return {*re.findall(r"[0-9A-Za-z]+", re.sub(r"\\u[0-9a-f]{4}", " ", text))}
