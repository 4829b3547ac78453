"""Conversations, a window of messages at a time."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from starlette.responses import Response

from s3store import ReadableMessage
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
        messages=[messages.card(message, values.ITEM) for message in shown],
        older=older,
        newer=newer,
        artifacts=visit.part_of(artifacts.result()),
        artifact_count=len(artifacts.result()),
        outputs=outputs.result(),
    )


def message(visit: Visit) -> Response:
    owner, id = visit["conversation"], visit["id"]
    readable = visit.archive.readable(owner, kind="conversation", ids=[id])
    # A message in a snapshot has no row of its own. For any other, this raises if it is absent.
    is_in_snapshot = readable and not readable[0].version
    stored = None if is_in_snapshot else visit.archive.conversations.message(owner, id)
    if visit.wants_json:
        return visit.download(id, stored or readable[0])
    card = messages.card(readable[0], values.PAGE)
    return visit.render("message", card=card, stored=stored)


def _window(visit: Visit, id: str) -> tuple[list[ReadableMessage], bool, bool]:
    """The messages to show, and whether there are older and newer ones."""
    read = partial(visit.archive.readable, kind="conversation")
    before, after = visit.query.get("before"), visit.query.get("after")
    if after or "oldest" in visit.query:
        found = read(id, first=PAGE_SIZE + 1, after=after)
        return found[:PAGE_SIZE], bool(after), len(found) > PAGE_SIZE
    found = read(id, last=PAGE_SIZE + 1, before=before)
    return found[-PAGE_SIZE:], len(found) > PAGE_SIZE, bool(before)
