"""Runs, their timelines and calls, and what each save changed."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from s3store import (
    Conversation,
    ModelCall,
    NotFoundError,
    Page,
    Plan,
    Run,
    RunDetails,
    RunState,
    S3StoreError,
    ToolCall,
)
from s3store.archive import at_once
from s3store.ui import changes, timeline
from s3store.ui.pages._chat import is_bare
from s3store.ui.pages._reads import is_absent, outcomes
from s3store.ui.pages._shared import listing
from s3store.ui.problems import Problem, explain
from s3store.ui.timeline import Bar
from s3store.ui.visit import PAGE_SIZE, Visit

SAVES = 10
"""How many of a run's saves a page lists."""
CHILDREN = 20
"""How many child runs a timeline shows. It is few enough to read them in one trip."""


def index(visit: Visit) -> Response:
    """The list of runs. Its `since` goes by when each run entered its state."""

    def fetch(since: datetime | None, **more: Any) -> Page[Run]:
        return visit.archive.runs.list(
            state=visit.query.get("state") or None,
            conversation_id=visit.query.get("conversation"),
            parent_id=visit.query.get("parent"),
            updated_since=since,
            **more,
        )

    return listing(visit, "run", fetch, states=[*RunState])


def show(visit: Visit) -> Response:
    """One run, with the timeline of its calls and its child runs."""
    if visit.wants_json:
        return visit.download(visit["id"], _whole(visit))
    (details, (plan, plan_problem), chat), children = at_once(
        visit.archive,
        partial(_with_links, visit),
        partial(visit.archive.runs.list, parent_id=visit["id"], limit=CHILDREN),
    )
    run = details.run
    bars = timeline.bars(details.model_calls, details.tool_calls, children.items[::-1])
    is_live = not (RunState(run.state).finished or "version" in visit.query)
    wanted = [bar for bar in bars if _is_wanted(visit, bar)]
    first = _first_shown(visit, wanted, is_live)
    shown = wanted[first : first + PAGE_SIZE]
    failed = sum(bar.failed for bar in bars)
    seen = [dict(step) for step in (run, *(bar.step for bar in shown))]
    if visit.has_seen(seen, len(bars), failed, chat, details.value_names):
        return visit.no_news()
    return visit.render(
        "run",
        run=run,
        details=details,
        children=children,
        chat=chat,
        plan=plan,
        plan_problem=plan_problem,
        is_live=is_live,
        bars=shown,
        first=first,
        wanted=len(wanted),
        failed=failed,
        start=min((bar.start for bar in shown), default=0),
        end=max((bar.start + bar.length for bar in shown), default=0),
        step=PAGE_SIZE,
    )


def tool_call(visit: Visit) -> Response:
    """One tool call in full."""
    return _call(visit, "tool")


def model_call(visit: Visit) -> Response:
    """One model call in full."""
    return _call(visit, "model")


def value(visit: Visit) -> Response:
    """One of the values that `set_value` kept with a run."""
    found = visit.archive.runs.value(visit["run"], visit["name"])
    if visit.wants_json:
        return visit.download(visit["name"], found)
    return visit.render("run_value", value=found)


def saves(visit: Visit) -> Response:
    """A run's saves, newest first, each with what it changed."""
    runs = visit.archive.runs
    run = runs.get(visit["id"])
    read_page = partial(runs.page, run.id, limit=SAVES, cursor=visit.query.get("cursor"))
    page, chat = at_once(visit.archive, read_page, partial(_chat_page, visit, run))
    before = runs.page(run.id, limit=1, cursor=page.cursor).items if page.cursor else []
    steps = [
        (new, old and changes.between(_saved(old), _saved(new)))
        for new, old in zip_longest(page, [*page.items[1:], *before])
    ]
    return visit.render("saves", run=run, chat=chat, page=Page(steps, page.cursor))


def _saved(run: Run) -> dict[str, Any]:
    """The fields of a save that are worth comparing with those of the one before."""
    fields = {name: value for name, value in run if name not in ("version", "updated_at")}
    return fields | {"state": str(run.state)}


def _details(visit: Visit) -> RunDetails:
    return visit.archive.runs.details(visit["id"], version=visit.number("version") or None)


def _whole(visit: Visit) -> dict[str, Any]:
    """The run with its calls, its values and the full text of its outputs."""
    archive, details = visit.archive, _details(visit)
    names, ids = details.value_names, details.output_ids
    reads = [partial(archive.runs.value, details.run.id, name) for name in names]
    found = at_once(archive, *reads, *(partial(archive.outputs.read, id) for id in ids))
    return dict(details.run) | {
        "tool_calls": [*map(dict, details.tool_calls)],
        "model_calls": [*map(dict, details.model_calls)],
        "values": dict(zip(names, found[: len(names)], strict=True)),
        "outputs": dict(zip(ids, found[len(names) :], strict=True)),
    }


def _with_links(visit: Visit) -> tuple[RunDetails, tuple[Plan | None, Problem | None], str | None]:
    """The run, and then what it links to: its plan, and the page of its conversation."""
    details = _details(visit)
    reads = (partial(read, visit, details.run) for read in (_plan, _chat_page))
    plan, chat = at_once(visit.archive, *reads)
    return details, plan, chat


def _plan(visit: Visit, run: Run) -> tuple[Plan | None, Problem | None]:
    try:
        return visit.archive.plans.get(run.plan_id) if run.plan_id else None, None
    except S3StoreError as error:  # The run is worth seeing without it.
        return None, explain(error)


def _chat_page(visit: Visit, run: Run) -> str | None:
    """The page that shows the run's conversation or thread, or None if neither is stored."""
    if not (id := run.conversation_id):
        return None
    reads = visit.archive.conversations.get, visit.archive.checkpoints.thread
    # A record that cannot be read is still linked to, and its own page explains the failure.
    conversation, thread = outcomes(visit, *(partial(read, id) for read in reads))
    if is_absent(conversation):
        return None if is_absent(thread) else "thread"
    only_owns = isinstance(conversation, Conversation) and is_bare(conversation)
    return "thread" if only_owns and not is_absent(thread) else "conversation"


def _is_wanted(visit: Visit, bar: Bar) -> bool:
    """Whether the step passes the timeline's filters, which a chart's link may have set."""
    query, step = visit.query, bar.step
    if "tool" in query and not (isinstance(step, ToolCall) and step.tool_name == query["tool"]):
        return False
    if "model" in query and not (
        isinstance(step, ModelCall) and (step.model or "") == query["model"]
    ):
        return False
    return bar.failed or "failed" not in query


def _first_shown(visit: Visit, bars: Sequence[Bar], is_live: bool) -> int:
    """Where the page of the timeline starts. A run in progress opens at its latest steps."""
    last = max(len(bars) - PAGE_SIZE, 0)
    if "at" in visit.query:
        places = (n for n, bar in enumerate(bars) if bar.anchor == visit["at"])
        return next(places, 0) // PAGE_SIZE * PAGE_SIZE
    if visit.query.get("cursor", "end" if is_live else "") == "end":
        return last
    first = visit.number("cursor")
    return first if first < len(bars) else last


def _call(visit: Visit, kind: str) -> Response:
    details = visit.archive.runs.details(visit["run"])
    for bar in timeline.bars(details.model_calls, details.tool_calls):
        if (bar.kind, bar.step.id) == (kind, visit["id"]):
            if visit.wants_json:
                return visit.download(visit["id"], dict(bar.step))
            return visit.render("call", run=details.run, bar=bar)
    raise NotFoundError(f"The run {details.run.id!r} has no {kind} call {visit['id']!r}.")
