"""Conversations, a window of messages at a time, and the pages of one message."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from s3store import NotFoundError, ReadableMessage
from s3store.ui import messages, values
from s3store.ui.pages import _chat
from s3store.ui.pages._chat import Chat
from s3store.ui.pages._shared import listing
from s3store.ui.visit import Visit, attachment

# Where the ADK integration keeps what a user's sessions share. It cannot be imported without ADK.
_ADK_STATE = "adk-state"


def index(visit: Visit) -> Response:
    return listing(visit, "conversation", visit.archive.conversations.list)


def show(visit: Visit) -> Response:
    """A run names its conversation or its thread alike, so this leads on to the thread."""
    chat, archive = Chat.shown(visit, "conversation"), visit.archive
    if visit.wants_json:
        return visit.download(chat.id, archive.conversations.get(chat.id).metadata)
    if _chat.is_quiet(visit, archive.conversations.get):
        return visit.no_news()
    with _chat.pool() as threads:
        summary = threads.submit(archive.conversations.get, chat.id)
        window = threads.submit(_chat.window, visit, chat)
        finish_side, shared = _chat.start_side(visit, chat.id, threads), _adk(visit, threads)
        is_absent = isinstance(summary.exception(), NotFoundError)
        if is_absent or _chat.is_bare(summary.result()):
            with suppress(NotFoundError):
                archive.checkpoints.thread(chat.id)
                return visit.redirect("thread", id=chat.id, at=visit.query.get("at"))
    conversation, side = summary.result(), finish_side()
    _chat.pin(visit, window.result())
    return visit.render(
        "conversation",
        chat=chat,
        conversation=conversation,
        window=window.result(),
        side=side,
        adk={name: _chat.settled(read, side.problems) for name, read in shared.items()},
        session_state=_session_state(conversation.metadata),
    )


def message(visit: Visit) -> Response:
    chat, stored = Chat.owning(visit), None
    with _chat.pool() as threads:
        if chat.kind == "conversation":
            row = threads.submit(visit.archive.conversations.message, chat.id, visit["id"])
        readable = find_message(visit)
        # A message of a thread or of a snapshot has no row of its own.
        if readable.version:
            stored = row.result()
    if visit.wants_json:
        return visit.download(readable.id, stored or readable)
    parts = visit.part_of(range(len(readable.parts)))
    shown = range(parts.items[0], parts.items[-1] + 1) if parts.items else None
    card = messages.card(readable, values.PAGE, shown)
    return visit.render("message", chat=chat, card=card, page=parts, stored=stored)


def image(visit: Visit) -> Response:
    """An image in a message. In an <img> even an SVG runs nothing, and elsewhere it downloads."""
    parts, index = find_message(visit).parts, visit.number("part")
    if not (found := index < len(parts) and messages.image(parts[index])):
        raise NotFoundError(f"The message {visit['id']!r} has no image as its part {index}.")
    return Response(found[0], headers=attachment(parts[index].name or "image"), media_type=found[1])


def find_message(visit: Visit) -> ReadableMessage:
    """The message that the address names."""
    kind, owner, subgraphs = Chat.owning(visit)
    for found in visit.archive.readable(owner, kind=kind, ids=[visit["id"]], subgraphs=subgraphs):
        return found
    raise NotFoundError(f"The {kind} {owner!r} has no message {visit['id']!r}.")


def _session_state(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """An ADK session's own state, or None if the metadata is not that of one."""
    own = {k.removeprefix("state/"): v for k, v in metadata.items() if k.startswith("state/")}
    others = {key for key in metadata if not key.startswith(("state/", "shared/"))}
    return own if others == {"last_update_time"} else None


def _adk(visit: Visit, threads: ThreadPoolExecutor) -> dict[str, Future[Any]]:
    """Begin to read what an ADK session shares, if the scope is deep enough to be a user's."""
    if len(visit.archive.scope_names) < 2:
        return {}
    scopes = {"user": visit.archive}
    if visit.scope:  # Otherwise the app's scope is outside of what the dashboard may show.
        scopes["app"] = visit.root.scope(*visit.scope[:-1])
    reads: dict[str, Future[Any]] = {
        name: threads.submit(lambda store: dict(store.items()), scope.stores.reserved(_ADK_STATE))
        for name, scope in scopes.items()
    }
    below, owner = _chat.ADK_USER_FILES
    return reads | {"files": threads.submit(visit.archive.scope(below).artifacts.list, owner)}
