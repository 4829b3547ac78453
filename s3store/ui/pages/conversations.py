"""Conversations, a window of messages at a time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

from starlette.responses import Response

from s3store import Message
from s3store.ui import messages, values
from s3store.ui.pages._shared import listing
from s3store.ui.visit import PAGE_SIZE, Visit

OUTPUTS = 10


def index(visit: Visit) -> Response:
    return listing(visit, "conversation", visit.archive.conversations.list)


def show(visit: Visit) -> Response:
    conversation = visit.archive.conversations.get(id := visit["id"])
    if visit.wants_json:
        return visit.download(id, conversation.metadata)
    with ThreadPoolExecutor() as pool:
        artifacts = pool.submit(visit.archive.artifacts.list, id)
        outputs = pool.submit(visit.archive.outputs.list, conversation_id=id, limit=OUTPUTS)
        shown, older, newer = _window(visit, id)
    return visit.render(
        "conversation",
        conversation=conversation,
        messages=[messages.readable(message, values.ITEM) for message in shown],
        older=older,
        newer=newer,
        artifacts=visit.part_of(artifacts.result()),
        artifact_count=len(artifacts.result()),
        outputs=outputs.result(),
    )


def message(visit: Visit) -> Response:
    found = visit.archive.conversations.message(visit["conversation"], visit["id"])
    if visit.wants_json:
        return visit.download(found.id, {f.name: getattr(found, f.name) for f in fields(found)})
    return visit.render("message", message=found, readable=messages.readable(found, values.PAGE))


def _window(visit: Visit, id: str) -> tuple[list[Message], bool, bool]:
    """The messages to show, and whether there are older and newer ones."""
    read = visit.archive.conversations.messages
    before, after = visit.query.get("before"), visit.query.get("after")
    if after or "oldest" in visit.query:
        found = read(id, first=PAGE_SIZE + 1, after=after)
        return found[:PAGE_SIZE], bool(after), len(found) > PAGE_SIZE
    found = read(id, last=PAGE_SIZE + 1, before=before)
    return found[-PAGE_SIZE:], len(found) > PAGE_SIZE, bool(before)
