"""Conversations, a window of messages at a time, and the pages of one message."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from s3store import Archive, ArtifactInfo, NotFoundError, ReadableMessage
from s3store.readable import adk
from s3store.ui import messages, values
from s3store.ui.pages import _chat, checkpoints
from s3store.ui.pages._chat import Chat
from s3store.ui.pages._reads import is_absent, optional, outcomes, problems_in, required
from s3store.ui.pages._shared import listing
from s3store.ui.problems import Problem
from s3store.ui.visit import Visit, attachment


class _Shared(NamedTuple):
    """What an ADK session shares with others. A part that is absent or unreadable is None."""

    user: dict[str, Any] | None
    app: dict[str, Any] | None
    files: list[ArtifactInfo] | None
    problems: list[Problem]


def index(visit: Visit) -> Response:
    """The list of conversations."""
    return listing(visit, "conversation", visit.archive.conversations.list)


def show(visit: Visit) -> Response:
    """A conversation's messages, or the thread of that id if the conversation has no content.

    A workspace, an artifact or an output cannot tell whether its owner is really a thread. Its link
    has `or=thread`, so that the thread is read in the same trips, and not only afterwards.
    """
    chat, archive = Chat.shown(visit, "conversation"), visit.archive
    if visit.wants_json:
        return visit.download(chat.id, archive.conversations.get(chat.id).metadata)
    if _chat.has_no_news(visit, archive.conversations.get):
        return visit.no_news()
    read_thread = partial(checkpoints.read_thread, visit)
    conversation, window, thread, side, shared = outcomes(
        visit,
        partial(archive.conversations.get, chat.id),
        partial(_chat.window, visit, chat),
        read_thread if visit.query.pop("or", None) == "thread" else lambda: None,
        partial(_chat.side, visit, chat.id),
        partial(_shared_by_adk, visit),
    )
    if is_absent(conversation) or _chat.is_bare(required(conversation)):
        if thread is None:
            with suppress(NotFoundError):
                archive.checkpoints.thread(chat.id)
                return visit.redirect("thread", id=chat.id, at=visit.query.get("at"))
        elif not is_absent(thread):
            visit.name = "thread"
            return checkpoints.render_thread(visit, required(thread), required(side))
    conversation, window = required(conversation), required(window)
    _chat.pin(visit, window)
    return visit.render(
        "conversation",
        chat=chat,
        conversation=conversation,
        window=window,
        side=required(side),
        shared=required(shared),
        session_state=adk.session_state(conversation.metadata),
        user_prefix=adk.USER_PREFIX,
    )


def message(visit: Visit) -> Response:
    """One message with all its parts, and the form in which it is stored."""
    chat = Chat.owning(visit)

    def read_stored() -> object:
        is_row = chat.kind == "conversation"
        return visit.archive.conversations.message(chat.id, visit["id"]) if is_row else None

    found, row = outcomes(visit, partial(find_message, visit), read_stored)
    readable: ReadableMessage = required(found)
    # A message in a thread's state or in a Strands snapshot has no version, and no row of its own.
    stored = required(row) if readable.version else None
    if visit.wants_json:
        return visit.download(readable.id, stored or readable)
    parts = visit.page_of(range(len(readable.parts)))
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


def _shared_by_adk(visit: Visit) -> _Shared:
    """Read what ADK's sessions share, if the scope is deep enough to be an ADK user's."""
    if len(visit.archive.scope_names) < 2:
        return _Shared(None, None, None, [])

    def state(scope: Archive | None) -> dict[str, Any] | None:
        return dict(scope.stores.reserved(adk.STATE_STORE).items()) if scope else None

    # If the dashboard was started in the user's scope, it may not show the app's.
    app = visit.root.scope(*visit.scope[:-1]) if visit.scope else None
    inside, owner = adk.USER_FILES
    files = partial(visit.archive.scope(inside).artifacts.list, owner)
    found = outcomes(visit, partial(state, visit.archive), partial(state, app), files)
    return _Shared._make([*map(optional, found), problems_in(*found)])
