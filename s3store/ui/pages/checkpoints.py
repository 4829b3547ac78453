"""Checkpoint threads, and what each checkpoint changed."""

from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from s3store import Checkpoint, NotFoundError, Page
from s3store.ui import changes
from s3store.ui.pages._shared import by_recency, listing
from s3store.ui.visit import Visit

STEPS = 10


class Step(NamedTuple):
    checkpoint: Checkpoint
    changes: changes.Changes | None
    """None if it has no parent, or the parent is gone."""
    seconds: float | None


def index(visit: Visit) -> Response:
    return listing(visit, "thread", by_recency(visit.archive.checkpoints.list))


def thread(visit: Visit) -> Response:
    checkpoints = visit.archive.checkpoints
    info = checkpoints.thread(visit["id"])
    # `before` can name only a checkpoint of the root namespace, so `skip` counts on from one.
    before, skip = visit.query.get("before"), visit.number("skip")
    history = checkpoints.history(info.id, namespace=None, before=before, limit=skip + STEPS + 1)
    found = [*islice(history, skip, None)]
    for checkpoint in found[:STEPS]:
        before, skip = (before, skip + 1) if checkpoint.namespace else (checkpoint.id, 0)
    older = visit.here(before=before, skip=skip or None) if len(found) > STEPS else None
    known = {(checkpoint.namespace, checkpoint.id): checkpoint for checkpoint in found}
    page = Page([_step(visit, checkpoint, known) for checkpoint in found[:STEPS]])
    return visit.render("thread", thread=info, page=page, older=older)


def show(visit: Visit) -> Response:
    namespace = visit.query.get("namespace", "")
    checkpoint = visit.archive.checkpoints.get(visit["thread"], visit["id"], namespace=namespace)
    if visit.wants_json:
        names = "thread_id", "id", "namespace", "parent", "created_at", "metadata", "writes"
        fields = {name: getattr(checkpoint, name) for name in (*names, "state")}
        return visit.download(checkpoint.id, fields)
    return visit.render("checkpoint", step=_step(visit, checkpoint, {}))


def _step(visit: Visit, child: Checkpoint, known: dict[tuple[str, str], Checkpoint]) -> Step:
    if child.parent:
        with suppress(NotFoundError):
            parent = known.get((child.namespace, child.parent)) or visit.archive.checkpoints.get(
                child.thread_id, child.parent, namespace=child.namespace
            )
            seconds = (child.created_at - parent.created_at).total_seconds()
            return Step(child, changes.between(parent.state, child.state), seconds)
    return Step(child, None, None)
