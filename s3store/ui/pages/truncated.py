"""From a truncated output's short form to its page, wherever the whole was saved."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from heapq import nsmallest

from starlette.responses import Response

from s3store import NotFoundError
from s3store.ui.messages import SILENT_CUT
from s3store.ui.pages.conversations import find_message
from s3store.ui.visit import Visit

_CANDIDATES = 8
_LEAST_SHARED = 0.9
"""How much of a short form's words its output must have. A cut leaves a few broken ones."""


def named(visit: Visit) -> Response:
    """A notice gives only the id. The nearest output with it wins.

    That is the conversation's own, then the scope's, and then the same in each scope further out:
    an ADK session is in its user's scope, while its tools may save through the plain archive.
    """
    id, owners = visit["id"], dict.fromkeys([visit.query.get("conversation") or None, None])
    scopes = [visit.scope[:depth] for depth in range(len(visit.scope), -1, -1)]
    places = [(scope, owner) for scope in scopes for owner in owners]

    def has_it(place: tuple[list[str], str | None]) -> bool:
        with suppress(NotFoundError):
            return bool(visit.root.scope(*place[0]).outputs.info(id, conversation_id=place[1]))
        return False

    with ThreadPoolExecutor() as threads:
        for (scope, owner), is_there in zip(places, threads.map(has_it, places), strict=True):
            if is_there:
                offset = visit.number("offset") or None
                return visit.redirect(
                    "output", scope=scope, conversation=owner, id=id, offset=offset
                )
    raise NotFoundError(
        f"There is no output {id!r} in this scope or around it. It may have expired."
    )


def unnamed(visit: Visit) -> Response:
    """harness-utils names no id. Of the tool's outputs near in time, the most alike wins."""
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
    with ThreadPoolExecutor() as threads:
        shared = [*threads.map(lambda info: len(wanted & _words(outputs.get(info.id))), near)]
    if not shared or max(shared) < _LEAST_SHARED * len(wanted) - 2:
        raise NotFoundError("No stored output matches this text. It may have expired.")
    return visit.redirect("output", id=near[shared.index(max(shared))].id)


def _words(text: str) -> set[str]:
    """Only what survives when JSON is written anew, as harness-utils does to shorten it."""
    return {*re.findall(r"[0-9A-Za-z]+", re.sub(r"\\u[0-9a-f]{4}", " ", text))}
