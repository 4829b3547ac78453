"""Conversations, a window of messages at a time."""

from dataclasses import fields

from starlette.responses import Response

from s3store.ui import messages, values
from s3store.ui.pages._shared import by_recency, listing
from s3store.ui.visit import PAGE_SIZE, Visit

OUTPUTS = 10


def index(visit: Visit) -> Response:
    return listing(visit, "conversation", by_recency(visit.archive.conversations.list))


def show(visit: Visit) -> Response:
    chats, id = visit.archive.conversations, visit["id"]
    conversation = chats.get(id)
    if visit.wants_json:
        return visit.download(id, conversation.metadata)
    before, after = visit.query.get("before"), visit.query.get("after")
    # One more than is shown tells whether there are more.
    if after or "oldest" in visit.query:
        found = chats.messages(id, first=PAGE_SIZE + 1, after=after)
        shown, older, newer = found[:PAGE_SIZE], bool(after), len(found) > PAGE_SIZE
    else:
        found = chats.messages(id, last=PAGE_SIZE + 1, before=before)
        shown, older, newer = found[-PAGE_SIZE:], len(found) > PAGE_SIZE, bool(before)
    artifacts = visit.archive.artifacts.list(id)
    return visit.render(
        "conversation",
        conversation=conversation,
        messages=[messages.readable(message, values.ITEM) for message in shown],
        older=older,
        newer=newer,
        artifacts=visit.part_of(artifacts),
        artifact_count=len(artifacts),
        outputs=visit.archive.outputs.list(conversation_id=id, limit=OUTPUTS),
    )


def message(visit: Visit) -> Response:
    found = visit.archive.conversations.message(visit["conversation"], visit["id"])
    if visit.wants_json:
        return visit.download(found.id, {f.name: getattr(found, f.name) for f in fields(found)})
    return visit.render("message", message=found, readable=messages.readable(found, values.PAGE))
