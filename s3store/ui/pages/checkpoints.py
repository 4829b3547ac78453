"""Checkpoint threads: each as a conversation, and behind that what each checkpoint changed."""

from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from s3store import Page, Task, Thread
from s3store.archive import at_once
from s3store.readable import langgraph
from s3store.ui import branches, changes
from s3store.ui.pages import _chat
from s3store.ui.pages._chat import Chat
from s3store.ui.pages._reads import optional, outcomes, required
from s3store.ui.pages._shared import listing
from s3store.ui.visit import Visit

STEPS = 10
"""How many checkpoints a page lists."""
_CHANGES_ALONE = 300
"""How many changes a checkpoint's own page shows."""


class ThreadContent(NamedTuple):
    """What the page of a thread's messages reads from the thread itself."""

    window: _chat.Window
    thread: Thread
    tasks: list[Task]


def index(visit: Visit) -> Response:
    """The list of threads, each with the nodes at which it has paused or failed."""
    checkpoints = visit.archive.checkpoints
    tasks: dict[str, list[Task]] = {}

    def fetch(since: datetime | None, **more: Any) -> Page[Thread]:
        page = checkpoints.list(since=since, **more)
        ids = [thread.id for thread in page if thread.framework == langgraph.FRAMEWORK]
        found = outcomes(visit, *(partial(checkpoints.tasks, id) for id in ids))
        # A thread whose state is damaged is still listed, and its own page says what is wrong.
        tasks.update({id: optional(some) or [] for id, some in zip(ids, found, strict=True)})
        return page

    return listing(visit, "thread", fetch, tasks=tasks)


def thread(visit: Visit) -> Response:
    """A thread's messages."""
    if _chat.has_no_news(visit, visit.archive.checkpoints.thread):
        return visit.no_news()
    reads = partial(read_thread, visit), partial(_chat.side, visit, visit["id"])
    return render_thread(visit, *at_once(visit.archive, *reads))


def read_thread(visit: Visit) -> ThreadContent:
    """Read the thread that the address names."""
    chat, checkpoints = Chat.shown(visit, "thread"), visit.archive.checkpoints
    found = at_once(
        visit.archive,
        partial(_chat.window, visit, chat),
        partial(checkpoints.thread, chat.id),
        partial(checkpoints.tasks, chat.id),
    )
    return ThreadContent(*found)


def render_thread(visit: Visit, content: ThreadContent, side: _chat.Side) -> Response:
    """The page of a thread's messages. A thread that has none opens at its checkpoints."""
    chat, window = Chat.shown(visit, "thread"), content.window
    if window.lost and not chat.subgraphs and not visit.is_poll:  # It may be a subagent's message.
        return visit.redirect("thread", id=chat.id, subgraphs=1, at=visit["at"])
    if not window.total and visit.query.keys() == {"id"}:
        visit.name = "checkpoints"
        return steps(visit)
    _chat.pin(visit, window)
    return visit.render("thread", chat=chat, side=side, **content._asdict())


def steps(visit: Visit) -> Response:
    """A thread's checkpoints, newest first, each with what it changed."""
    id, checkpoints = visit["id"], visit.archive.checkpoints
    if _chat.has_no_news(visit, checkpoints.thread):
        return visit.no_news()
    *needed, runs = outcomes(
        visit,
        partial(checkpoints.steps, id, limit=STEPS, cursor=visit.query.get("cursor")),
        partial(checkpoints.parents, id),
        partial(checkpoints.thread, id),
        partial(checkpoints.tasks, id),
        partial(visit.archive.runs.list, conversation_id=id, limit=1),
    )
    page, parents, summary, tasks = map(required, needed)
    rows = branches.rows(parents)
    # A checkpoint that was saved between the two reads is left for the next load.
    known = [(step, rows[key]) for step in page if (key := (step.namespace, step.id)) in rows]
    return visit.render(
        "checkpoints",
        thread=summary,
        tasks=tasks,
        over=branches.went_on(parents),
        runs=optional(runs),
        page=Page([(step, row, changes.of_step(step)) for step, row in known], page.cursor),
        lanes=max((max(row.lane, *row.above, *row.passing, 0) for _, row in known), default=0) + 1,
    )


def show(visit: Visit) -> Response:
    """One checkpoint, with its state, its writes and what it changed."""
    checkpoints, namespace = visit.archive.checkpoints, visit.query.get("namespace", "")
    ids = visit["thread"], visit["id"]
    if visit.wants_json:
        return visit.download(visit["id"], checkpoints.decoded(*ids, namespace=namespace))
    step, parents = at_once(
        visit.archive,
        partial(checkpoints.step, *ids, namespace=namespace),
        partial(checkpoints.parents, visit["thread"]),
    )
    children = [id for (space, id), up in parents.items() if (space, up) == (namespace, step.id)]
    found = changes.of_step(step, _CHANGES_ALONE)
    is_over = (namespace, step.id) in branches.went_on(parents)
    return visit.render("checkpoint", step=step, children=children, found=found, is_over=is_over)
