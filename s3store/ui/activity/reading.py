"""Activity from the runs themselves, for an archive that has no catalog."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from statistics import median
from typing import NamedTuple

from s3store import Archive, CorruptError, NotFoundError, Page, Run, RunState
from s3store.archive import at_once
from s3store.ui import inner, timeline
from s3store.ui.activity.models import SLOT, Found, Selection, Slot, Summary, Tokens, Tool

_ROUND = 200
"""How many runs are read at a time, where there is no limit."""


class Limit(NamedTuple):
    """How much is read at most."""

    runs: int
    scopes: int


class _Call(NamedTuple):
    tool: str
    failed: bool
    seconds: float | None


class _Read(NamedTuple):
    """What is kept of a run. It has no inputs or outputs, so that many fit in memory."""

    run: Found
    tools: list[_Call]
    models: list[Tokens]


class Reading:
    """A `Source` that reads the newest runs of some scopes, or without a limit all of them."""

    as_of: datetime | None = None

    def __init__(self, archive: Archive, since: datetime | None, limit: Limit | None) -> None:
        self._archive, self._since, self._limit = archive, since, limit
        self.is_partial = False
        self.damaged: list[CorruptError] = []

    def summary(self) -> Summary:
        runs, failed, inside = Counter[int](), Counter[int](), Counter[int]()
        tools: dict[str, list[_Call]] = defaultdict(list)
        models: list[Tokens] = []
        scopes: list[Tokens] = []
        for run, calls, used in self._read(with_calls=True):
            runs[slot := int(run.saved.timestamp()) // SLOT * SLOT] += 1
            failed[slot] += run.state == RunState.FAILED
            inside[slot] += run.scope != self._archive.scope_names
            for call in calls:
                tools[call.tool].append(call)
            models += used
            scopes += [tokens._replace(of=run.scope) for tokens in used]
        slots = [Slot(start, runs[start], failed[start], inside[start]) for start in runs]
        return Summary(slots, [*map(_tool, tools.values())], _added(models), _added(scopes))

    def select(self, wanted: Selection, skip: int, limit: int) -> tuple[list[Found], int]:
        with_calls = (wanted.tool, wanted.model, wanted.scope) != (None, None, None)
        found = [run for read in self._read(with_calls) if (run := _selected(read, wanted))]
        found.sort(key=lambda run: (-(run.amount or 0), -run.saved.timestamp(), run.scope, run.id))
        return found[skip : skip + limit], len(found)

    def _read(self, with_calls: bool) -> Iterator[_Read]:
        """The period's runs. In each round, the scopes that have more share the runs to be read."""
        scopes = inner.scopes(self._archive, self._limit.scopes if self._limit else None)
        self.damaged += scopes.damaged
        waiting: list[tuple[Archive, str | None]] = [(s, None) for s in (self._archive, *scopes)]
        left = self._limit.runs if self._limit else _ROUND
        while waiting and left > 0:
            share = max(left // len(waiting), 1)
            turn, waiting = waiting[:left], waiting[left:]
            pages = at_once(self._archive, *(partial(self._page, *at, share) for at in turn))
            jobs = []
            for (scope, _), page in zip(turn, pages, strict=True):
                self.damaged += page.damaged
                waiting += [(scope, page.cursor)] if page.cursor else []
                jobs += [partial(self._keep, scope, run, with_calls) for run in page]
            yield from filter(None, at_once(self._archive, *jobs))
            left -= len(jobs) if self._limit else 0
        self.is_partial = bool(waiting) or scopes.is_partial

    def _page(self, scope: Archive, cursor: str | None, limit: int) -> Page[Run]:
        return scope.runs.list(updated_since=self._since, limit=limit, cursor=cursor)

    def _keep(self, scope: Archive, run: Run, with_calls: bool) -> _Read | None:
        assert run.updated_at
        fields = run.id, run.name, str(run.state), run.error, run.updated_at
        read = _Read(Found(scope.scope_names, *fields, None), [], [])
        if not with_calls:
            return read
        try:
            details = scope.runs.details(run.id)
        except NotFoundError:  # It was deleted after it was listed.
            return None
        except CorruptError as damage:
            self.damaged.append(damage)
            return None
        tools = [
            _Call(call.tool_name, timeline.has_failed(call), timeline.duration(call))
            for call in details.tool_calls
        ]
        models = _added(
            Tokens(call.model or "", 1, call.input_tokens or 0, call.output_tokens or 0)
            for call in details.model_calls
        )
        return _Read(read.run, tools, models)


def _tool(calls: list[_Call]) -> Tool:
    seconds = [call.seconds for call in calls if call.seconds is not None]
    typical, longest = (median(seconds), max(seconds)) if seconds else (None, None)
    return Tool(calls[0].tool, len(calls), sum(call.failed for call in calls), typical, longest)


def _added(usage: Iterable[Tokens]) -> list[Tokens]:
    """One sum for each model or scope."""
    sums: dict[object, Tokens] = {}
    for new in usage:
        old = sums.get(new.of, Tokens(new.of, 0, 0, 0))
        sums[new.of] = Tokens(
            new.of, old.calls + new.calls, old.input + new.input, old.output + new.output
        )
    return [*sums.values()]


def _selected(read: _Read, wanted: Selection) -> Found | None:
    """The run with its amount, if the selection has it."""
    run = read.run
    if (
        (wanted.start and run.saved < wanted.start)
        or (wanted.stop and run.saved >= wanted.stop)
        or wanted.state not in (None, run.state)
    ):
        return None
    if wanted.tool is not None:
        if not (calls := [call for call in read.tools if call.tool == wanted.tool]):
            return None
        tool = _tool(calls)
        if wanted.failing:
            return run._replace(amount=tool.failures) if tool.failures else None
        return run._replace(amount=tool.longest)
    if wanted.model is None and wanted.scope is None:
        return run
    used = [tokens.total for tokens in read.models if wanted.model in (None, tokens.of)]
    return run._replace(amount=sum(used)) if used and wanted.scope in (None, run.scope) else None
