"""Checkpoint threads, and what each checkpoint changed."""

from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import Response

from s3store import Checkpoint, NotFoundError
from s3store.collections.checkpoints.plain import PlainThread
from s3store.ui.changes import Changes, between
from s3store.ui.pages._shared import listing
from s3store.ui.visit import Visit

STEPS = 10


class Step(NamedTuple):
    checkpoint: Checkpoint
    state: Any
    metadata: Any
    writes: Any
    changes: Changes | None = None
    """None if it has no parent, or the parent is gone."""
    seconds: float | None = None


def index(visit: Visit) -> Response:
    return listing(visit, "thread", visit.archive.checkpoints.list)


def thread(visit: Visit) -> Response:
    reader = _Reader(visit, visit["id"])
    cursor = visit.query.get("cursor")
    page = visit.archive.checkpoints.page(visit["id"], namespace=None, limit=STEPS, cursor=cursor)
    older = visit.here(cursor=page.cursor) if page.cursor else None
    steps = [reader.step(checkpoint, page.items) for checkpoint in page]
    return visit.render("thread", thread=reader.thread, steps=steps, older=older)


def show(visit: Visit) -> Response:
    namespace = visit.query.get("namespace", "")
    checkpoints = visit.archive.checkpoints
    checkpoint = checkpoints.get(visit["thread"], visit["id"], namespace=namespace)
    reader = _Reader(visit, visit["thread"])
    if visit.wants_json:
        plain = reader.plain
        logs = {
            name: plain.value(plain.log(namespace, name)[:length])
            for name, length in checkpoint.logs.items()
        }
        whole = {"state": plain.state(checkpoint), "logs": logs}
        return visit.download(checkpoint.id, plain.fields(checkpoint) | whole)
    return visit.render("checkpoint", step=reader.step(checkpoint, [], replay=True))


class _Reader:
    def __init__(self, visit: Visit, id: str) -> None:
        self._checkpoints = visit.archive.checkpoints
        self.plain = PlainThread(self._checkpoints, id)
        self.thread = self.plain.thread

    def step(self, child: Checkpoint, known: list[Checkpoint], *, replay: bool = False) -> Step:
        plain = self.plain
        writes = [*child.writes.values()] or None if plain.is_langgraph else child.writes
        state = plain.channels(child, replay=replay)
        step = Step(child, state, plain.value(child.metadata), plain.value(writes))
        if parent := self._parent(child, known):
            return step._replace(
                changes=between(plain.channels(parent, replay=replay), state),
                seconds=(child.created_at - parent.created_at).total_seconds(),
            )
        return step

    def _parent(self, child: Checkpoint, known: list[Checkpoint]) -> Checkpoint | None:
        for other in known:
            if (other.namespace, other.id) == (child.namespace, child.parent):
                return other
        if child.parent:
            with suppress(NotFoundError):
                return self._checkpoints.get(
                    self.thread.id, child.parent, namespace=child.namespace
                )
        return None
