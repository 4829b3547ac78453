"""The front page's charts, and the runs behind each part of them."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TypeVar

from starlette.responses import PlainTextResponse, Response

from s3store import InvalidValueError, Page, RunState, units
from s3store.ui import activity, periods
from s3store.ui.activity.models import TOP, Selection
from s3store.ui.visit import PAGE_SIZE, Visit

T = TypeVar("T")


def show(visit: Visit) -> Response:
    """The front page."""
    if "progress" in visit.query:  # The page asks this while it waits for "Read them all".
        done = activity.runs_read(visit.archive)
        return PlainTextResponse(
            f"Read {units.counted(done, 'run')} so far…" if done else "Reading…"
        )
    period, now = periods.named(visit.query.get("period", "7d")), datetime.now()
    since = period.start(now)
    source = activity.best_source(visit.archive, since, visit.query.get("read", ""))
    slots, tools, models, scopes = source.summary()
    period = period.fitted(now, slots)

    def behind(**fields: object) -> str:
        """The address of the runs that a part of a chart counts, from the same source."""
        given = {"since": since, "read": visit.query.get("read"), **fields}
        return visit.link("activity", **{name: _spelt(value) for name, value in given.items()})

    return visit.render(
        "overview",
        source=source,
        period=period,
        periods=periods.PERIODS,
        columns=period.columns(now, slots),
        inside=sum(slot.inside for slot in slots),
        has_scopes=not slots and visit.archive.scopes(limit=1, on_damage=source.damaged.append),
        tools=tools,
        failing=_ranked((tool for tool in tools if tool.failures), lambda tool: tool.failures),
        slow=_ranked((tool for tool in tools if tool.median), lambda tool: tool.median or 0),
        models=_ranked(models, lambda tokens: tokens.total),
        scopes=_ranked(scopes, lambda tokens: tokens.total),
        behind=behind,
        TOP=TOP,
    )


def runs(visit: Visit) -> Response:
    """The list of the runs that one part of a chart counts."""
    query, skip = visit.query, visit.number("cursor")
    wanted = Selection(
        visit.moment("start"),
        visit.moment("stop"),
        str(RunState.parse(query["state"])) if query.get("state") else None,
        _scope(query["within"]) if "within" in query else None,
        query.get("model"),
        query.get("tool"),
        "failing" in query,
    )
    since = visit.moment("since")
    source = activity.best_source(visit.archive, since, visit.query.get("read", ""))
    found, total = source.select(wanted, skip, PAGE_SIZE)
    page = Page(found, str(skip + PAGE_SIZE) if skip + PAGE_SIZE < total else None)
    return visit.render(
        "activity", source=source, since=since, wanted=wanted, page=page, total=total
    )


def _ranked(items: Iterable[T], size: Callable[[T], float]) -> list[T]:
    """The largest first. Equal ones are in the order of their names."""
    return sorted(items, key=lambda item: (-size(item), item))


def _spelt(value: object) -> object:
    """A field of an address, in the form that `Visit.moment` or `_scope` reads."""
    if isinstance(value, datetime):
        return value.isoformat()
    return json.dumps(value) if isinstance(value, tuple) else value


def _scope(text: str) -> tuple[str, ...]:
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InvalidValueError("within must be a scope's names, as a list in JSON.")
    return tuple(names)
