"""Runs, their tool calls, and what each save changed."""

from datetime import datetime
from itertools import zip_longest
from typing import Any

from starlette.responses import Response

from s3store import NotFoundError, Page, Run, RunState, S3StoreError
from s3store.ui import changes, timeline
from s3store.ui.pages._shared import listing
from s3store.ui.problems import explain
from s3store.ui.visit import Visit

SAVES = 10


def index(visit: Visit) -> Response:
    def fetch(since: datetime | None, **more: Any) -> Page[Run]:
        state = visit.query.get("state") or None
        return visit.archive.runs.list(state=state, updated_since=since, **more)

    return listing(visit, "run", fetch, states=[*RunState])


def show(visit: Visit) -> Response:
    run = visit.archive.runs.get(visit["id"], version=visit.number("version") or None)
    calls = visit.archive.runs.tool_calls(run.id)
    if visit.wants_json:
        requests = visit.archive.runs.model_calls(run.id)
        both = {"tool_calls": [*map(dict, calls)], "model_calls": [*map(dict, requests)]}
        return visit.download(run.id, dict(run) | both)
    plan = plan_problem = None
    try:
        plan = visit.archive.plans.get(run.plan_id) if run.plan_id else None
    except S3StoreError as error:  # The run is worth seeing without it.
        plan_problem = explain(error)
    bars = timeline.bars(calls)
    failed = [bar for bar in bars if bar.failed]
    page = visit.part_of(failed if "failed" in visit.query else bars)
    return visit.render(
        "run",
        run=run,
        plan=plan,
        plan_problem=plan_problem,
        page=page,
        total=len(bars),
        tokens={name: count for name, count in run if name.endswith("_tokens") and count},
        failed=len(failed),
        start=min((bar.start for bar in page), default=0),
        end=max((bar.start + bar.length for bar in page), default=0),
    )


def call(visit: Visit) -> Response:
    run = visit.archive.runs.get(visit["run"])
    for bar in timeline.bars(visit.archive.runs.tool_calls(run.id)):
        if bar.call.id == visit["id"]:
            if visit.wants_json:
                return visit.download(visit["id"], dict(bar.call))
            return visit.render("call", run=run, bar=bar)
    raise NotFoundError(f"The run {run.id!r} has no tool call {visit['id']!r}.")


def saves(visit: Visit) -> Response:
    runs = visit.archive.runs
    run = runs.get(visit["id"])
    page = runs.page(run.id, limit=SAVES, cursor=visit.query.get("cursor"))
    before = runs.page(run.id, limit=1, cursor=page.cursor).items if page.cursor else []
    steps = [
        (new, old and changes.between(_saved(old), _saved(new)))
        for new, old in zip_longest(page, [*page.items[1:], *before])
    ]
    return visit.render("saves", run=run, page=Page(steps, page.cursor))


def _saved(run: Run) -> dict[str, Any]:
    fields = {name: value for name, value in run if name not in ("version", "updated_at")}
    return fields | {"state": str(run.state)}
