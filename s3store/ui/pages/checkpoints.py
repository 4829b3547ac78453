"""Checkpoint threads: each as a conversation, and behind that what each checkpoint changed."""

from datetime import datetime
from typing import Any

from starlette.responses import Response

from s3store import Page, Task, Thread
from s3store.ui import branches, changes
from s3store.ui.pages import _chat
from s3store.ui.pages._chat import Chat
from s3store.ui.pages._shared import listing
from s3store.ui.visit import Visit

STEPS = 10
_CHANGES_ALONE = 300
"""How many changes a checkpoint's own page shows."""


def index(visit: Visit) -> Response:
    checkpoints = visit.archive.checkpoints
    tasks: dict[str, list[Task]] = {}

    def fetch(since: datetime | None, **more: Any) -> Page[Thread]:
        page = checkpoints.list(since=since, **more)
        with _chat.pool() as threads:
            graphs = [thread.id for thread in page if thread.framework == "langgraph"]
            reads = {id: threads.submit(checkpoints.tasks, id) for id in graphs}
        # A thread whose state is damaged is still listed, and its own page says what is wrong.
        tasks.update({id: _chat.settled(read, []) or [] for id, read in reads.items()})
        return page

    return listing(visit, "thread", fetch, tasks=tasks)


def thread(visit: Visit) -> Response:
    """The thread's messages. One that has none opens at its checkpoints."""
    chat, checkpoints = Chat.shown(visit, "thread"), visit.archive.checkpoints
    if _chat.is_quiet(visit, checkpoints.thread):
        return visit.no_news()
    with _chat.pool() as threads:
        summary, tasks = (
            threads.submit(f, chat.id) for f in (checkpoints.thread, checkpoints.tasks)
        )
        finish_side = _chat.start_side(visit, chat.id, threads)
        window = _chat.window(visit, chat)
    if window.lost and not chat.subgraphs and not visit.is_poll:
        return visit.redirect("thread", id=chat.id, subgraphs=1, at=visit["at"])
    if not window.total and visit.query.keys() == {"id"}:
        visit.name = "checkpoints"
        return steps(visit)
    _chat.pin(visit, window)
    return visit.render(
        "thread",
        chat=chat,
        window=window,
        thread=summary.result(),
        tasks=tasks.result(),
        side=finish_side(),
    )


def steps(visit: Visit) -> Response:
    id, checkpoints = visit["id"], visit.archive.checkpoints
    if _chat.is_quiet(visit, checkpoints.thread):
        return visit.no_news()
    with _chat.pool() as threads:
        summary, tasks = (threads.submit(f, id) for f in (checkpoints.thread, checkpoints.tasks))
        parents = threads.submit(checkpoints.parents, id)
        runs = threads.submit(visit.archive.runs.list, conversation_id=id, limit=1)
        page = checkpoints.steps(id, limit=STEPS, cursor=visit.query.get("cursor"))
    rows = branches.rows(parents.result())
    # A checkpoint that was saved between the two reads is left for the next load.
    known = [(step, rows[key]) for step in page if (key := (step.namespace, step.id)) in rows]
    return visit.render(
        "checkpoints",
        thread=summary.result(),
        tasks=tasks.result(),
        over=branches.went_on(parents.result()),
        runs=_chat.settled(runs, []),
        page=Page([(step, row, changes.of_step(step)) for step, row in known], page.cursor),
        lanes=max((max(row.lane, *row.above, *row.passing, 0) for _, row in known), default=0) + 1,
    )


def show(visit: Visit) -> Response:
    checkpoints, namespace = visit.archive.checkpoints, visit.query.get("namespace", "")
    place = visit["thread"], visit["id"]
    if visit.wants_json:
        return visit.download(visit["id"], checkpoints.decoded(*place, namespace=namespace))
    with _chat.pool() as threads:
        parents = threads.submit(checkpoints.parents, visit["thread"])
        step = checkpoints.step(*place, namespace=namespace)
    children = [
        id for (space, id), up in parents.result().items() if (space, up) == (namespace, step.id)
    ]
    found = changes.of_step(step, _CHANGES_ALONE)
    is_over = (namespace, step.id) in branches.went_on(parents.result())
    return visit.render("checkpoint", step=step, children=children, found=found, is_over=is_over)
