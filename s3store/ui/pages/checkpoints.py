"""Checkpoint threads, and what each checkpoint changed."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from starlette.responses import Response

from s3store import Checkpoint, NotFoundError
from s3store.ui import langgraph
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
    if visit.wants_json:
        names = "thread_id", "id", "namespace", "parent", "created_at", "metadata", "writes"
        fields = {name: getattr(checkpoint, name) for name in (*names, "state")}
        fields["logs"] = {
            name: checkpoints.log(checkpoint.thread_id, name, namespace=namespace)[:length]
            for name, length in checkpoint.logs.items()
        }
        return visit.download(checkpoint.id, fields)
    return visit.render("checkpoint", step=_Reader(visit, visit["thread"]).step(checkpoint, []))


class _Reader:
    def __init__(self, visit: Visit, id: str) -> None:
        self._checkpoints = checkpoints = visit.archive.checkpoints
        self.thread = checkpoints.thread(id)
        log = cache(lambda namespace, name: checkpoints.log(id, name, namespace=namespace))
        self._graph = langgraph.Reader(log) if self.thread.framework == "langgraph" else None

    def step(self, child: Checkpoint, known: list[Checkpoint]) -> Step:
        step = self._readable(child)
        if parent := self._parent(child, known):
            return step._replace(
                changes=between(self._readable(parent).state, step.state),
                seconds=(child.created_at - parent.created_at).total_seconds(),
            )
        return step

    def _readable(self, saved: Checkpoint) -> Step:
        if graph := self._graph:
            return Step(
                saved, graph.channels(saved), graph.plain(saved.metadata), graph.writes(saved)
            )
        return Step(saved, saved.state, saved.metadata, saved.writes)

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
