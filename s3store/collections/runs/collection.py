"""`archive.runs`: saving, reading and listing runs."""

import builtins
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack

from pydantic import Strict

from s3store import codec, names
from s3store.codec import Tree
from s3store.collections._base import (
    Collection,
    Prepared,
    check_count,
    check_version,
)
from s3store.collections._pages import (
    BATCH,
    OnDamage,
    Page,
    every,
    page,
    page_size,
    position_of,
    time_of,
)
from s3store.collections.outputs import output_ids
from s3store.collections.runs import format_1
from s3store.collections.runs.calls import (
    MODEL_CALLS,
    TOOL_CALLS,
    Additions,
    Call,
    CallSection,
    totals,
)
from s3store.collections.runs.indexes import Filter, Traits, link_digest, state_changed
from s3store.collections.runs.models import (
    ModelCall,
    Run,
    RunChanges,
    RunDetails,
    RunFields,
    RunFilters,
    RunState,
    ToolCall,
)
from s3store.collections.writer import Writer
from s3store.errors import InvalidValueError, NotFoundError
from s3store.journal import documents, listing
from s3store.journal.documents import Chains, Document, Ref
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Fields, Form, Time
from s3store.journal.lease import LeaseBlock
from s3store.journal.stored import Reference
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment

VALUES = "values"
_LINKS = ("plan_id", "conversation_id", "parent_id")
_OPTIONAL = ("name", "input", "output", "started_at", "duration")
"""The fields that a save leaves out while they are None."""
_HISTORY_BATCH = 1000


class _Summary(Fields):
    """What both a run's facts and each of its saves say."""

    state: Annotated[RunState, Strict(False)]
    version: Count
    plan_id: str | None
    conversation_id: str | None
    parent_id: str | None


class Facts(_Summary):
    """What a run's head says of it."""

    created: Time
    changed: NotRequired[Time]
    first: Count
    latest: Reference
    tokens: NotRequired[dict[str, int]]


class _StoredRun(_Summary):
    data: Any
    error: str | None
    metadata: dict[str, Any]
    updated: Time
    name: NotRequired[str]
    input: NotRequired[Any]
    output: NotRequired[Any]
    started_at: NotRequired[datetime]
    duration: NotRequired[float]


class _StoredValue(Fields):
    value: Any


_RUN = Form("a run", _StoredRun)
_VALUE = Form("a run's value", _StoredValue)

_Edit = Callable[[Draft], tuple[dict[str, Tree] | None, builtins.list[Additions]]]
"""Gives a run's next fields, or None to keep its version, and the calls to record."""


class Runs(Collection):
    """An archive's runs, as `archive.runs`. Every save is kept, as a patch on the one before.

    >>> import s3store
    >>> runs = s3store.open("memory://runs").runs
    >>> run = runs.save(s3store.Run(id="r1", state="IN_PROGRESS", data={"step": 0}))
    >>> call = s3store.ToolCall(tool_name="search", input="Q3", output=["a.md"])
    >>> run = runs.update("r1", state="COMPLETE", data={"step": 1}, tool_calls=[call])
    >>> [saved.data for saved in runs.history("r1")]
    [{'step': 0}, {'step': 1}]
    >>> [call.status for call in runs.tool_calls("r1")]
    ['SUCCESS']

    Methods that take the id of a run raise `NotFoundError` if it is not there, except `upsert` and
    `lease`. A write that is given `if_version`, or a `Writer` as `writer`, raises `StaleError` if
    someone else has saved the run since. `tool_calls` and `model_calls` are recorded in the same
    commit as the write that is given them.
    """

    kind = "runs"

    def save(
        self,
        run: Run,
        *,
        tool_calls: Iterable[ToolCall] = (),
        model_calls: Iterable[ModelCall] = (),
        writer: Writer | None = None,
    ) -> Run:
        """Store the run, with any calls in the same commit, and return it as stored.

        Raises `StaleError` unless `run.version` is the stored one, or 0 for a new run. A `writer`
        takes the place of that check.
        """
        run = Run._checked(run)
        edit = self._pack(run, RunFields.__annotations__), [self._calls(tool_calls, model_calls)]
        return self._save(run.id, lambda _: edit, None if writer else run.version, writer)

    def update(
        self,
        id: Id,
        *,
        if_version: int | None = None,
        tool_calls: Iterable[ToolCall] = (),
        model_calls: Iterable[ModelCall] = (),
        writer: Writer | None = None,
        **changes: Unpack[RunFields],
    ) -> Run:
        """Change some fields, keep the rest as they are stored, and return the run.

        The calls are recorded in the same commit. Raises `StaleError` if `if_version` is given
        and is not the stored version, or if `writer` has been overtaken.
        """
        fields, calls = self._pack_changes(changes), [self._calls(tool_calls, model_calls)]
        return self._save(id, lambda draft: (_latest(draft) | fields, calls), if_version, writer)

    def upsert(
        self,
        id: Id,
        edit: Callable[[Run], RunChanges] | None = None,
        *,
        tool_calls: Iterable[ToolCall] = (),
        model_calls: Iterable[ModelCall] = (),
        writer: Writer | None = None,
        **changes: Unpack[RunFields],
    ) -> Run:
        """Set some fields and record some calls in one commit, creating the run if need be.

        The run gets a new version only if a field changes. Changes that depend on the stored run
        come from `edit`, which is given that run, or a blank one of version 0. It may be called
        more than once, so it must have no other effect.

        >>> import s3store
        >>> runs = s3store.open("memory://upsert").runs
        >>> runs.upsert("r1", state="IN_PROGRESS").version
        1
        >>> runs.upsert("r1", state="IN_PROGRESS").version
        1
        >>> runs.upsert("r1", lambda run: {"data": run.data | {"tries": 1}}).data
        {'tries': 1}
        """
        if not (edit is None or callable(edit)):
            raise InvalidValueError("edit must be a function. Give fields as keywords.")
        blank = Run(id=names.check_id(id))
        given, given_calls = self._pack_changes(changes), self._calls(tool_calls, model_calls)

        def edited(draft: Draft) -> tuple[dict[str, Tree] | None, builtins.list[Additions]]:
            old = _latest(draft) if draft.facts else self._pack(blank, RunFields.__annotations__)
            new, calls = old | given, [given_calls]
            if edit:
                stored = _run(draft, old) if draft.facts else blank.model_copy(deep=True)
                if not isinstance(more := edit(stored), dict):
                    raise InvalidValueError("edit must return a dict of the fields to change.")
                fields: dict[str, Any] = dict(more)
                calls.append(Additions.take(fields, self._prepared))
                new |= self._pack_changes(fields)
            new = _stored(new)
            # The bytes are compared too, because Python takes 1, 1.0 and True to be equal.
            same = draft.facts and new == old and codec.dump_tree(new) == codec.dump_tree(old)
            return None if same else new, calls

        return self._save(id, edited, None, writer)

    def get(self, id: Id, *, version: int | None = None, writer: Writer | None = None) -> Run:
        """Return the run as it is, or as the save with that `version` left it."""
        check_count("version", version)
        return self._read(id, partial(_load_version, version=version), writer)

    def details(self, id: Id, *, version: int | None = None, last: int | None = None) -> RunDetails:
        """Return the run with its calls and the names of its values, all as of one moment.

        `version` picks a save of the run itself, and `last` keeps that many calls of each type.

        >>> import s3store
        >>> runs = s3store.open("memory://").runs
        >>> _ = runs.upsert("r1", tool_calls=[s3store.ToolCall(tool_name="search")])
        >>> runs.set_value("r1", "draft", "A long text")
        >>> details = runs.details("r1")
        >>> details.run.id, len(details.tool_calls), details.value_names
        ('r1', 1, ['draft'])
        """
        check_count("version", version)
        check_count("last", last)

        def reader(view: View) -> RunDetails:
            parts: builtins.list[Callable[[], Any]] = [
                partial(_load_version, view, version),
                partial(TOOL_CALLS.read, view, last),
                partial(MODEL_CALLS.read, view, last),
                lambda: [row.key for row in view[VALUES].rows(values=False)],
                partial(output_ids, view),
                lambda: moment(state_changed(view)),
            ]
            return RunDetails(*self._engine.runtime.map(operator.call, parts))

        return self._journal(id).read(reader)

    def history(self, id: Id) -> Iterator[Run]:
        """Yield the run as each of its saves left it, oldest first."""
        journal, start, born = self._journal(id), 0, None

        def reader(view: View) -> tuple[View, range, Chains]:
            view.require()
            if born not in (None, view.facts["first"]):
                raise NotFoundError(f"The {view.address} was deleted while its history was read.")
            positions = range(start, min(start + _HISTORY_BATCH, documents.count(view)))
            return view, positions, Chains.reaching(view, positions.start, positions.stop)

        while True:
            view, positions, chains = journal.read(reader)
            yield from (_run(view, tree) for tree in chains.build_each(positions))
            start, born = positions.stop, view.facts["first"]
            if start == documents.count(view):
                return

    def page(self, id: Id, *, limit: int = 50, cursor: str | None = None) -> Page[Run]:
        """Return one page of the run's saves, newest first. Later saves do not shift the pages.

        >>> import s3store
        >>> runs = s3store.open("memory://").runs
        >>> _ = [runs.upsert("r1", data=step) for step in "abc"]
        >>> first = runs.page("r1", limit=2)
        >>> [r.data for r in first], [r.data for r in runs.page("r1", cursor=first.cursor)]
        (['c', 'b'], ['a'])
        """
        limit, below = page_size(limit), position_of(cursor)

        def reader(view: View) -> Page[Run]:
            view.require()
            first, count = view.facts["first"], documents.count(view)
            stop = min(below - first, count) if cursor else count  # A cursor is a version.
            if not (positions := range(max(stop - limit, 0), stop)):
                return Page([])
            trees = Chains.reaching(view, positions.start, stop).build_each(positions)
            saves = [_run(view, tree) for tree in trees]
            return Page(saves[::-1], str(saves[0].version) if positions.start else None)

        return self._journal(id).read(reader)

    def list(
        self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[RunFilters]
    ) -> Page[Run]:
        """Return one page of the runs that pass all the filters, the most recently created first.

        `state`, `conversation_id` and `parent_id` keep the runs that have that value. `since`
        keeps those created at or after a time, and `updated_since` those whose state last changed
        at or after it. With `updated_since` and neither id, the latest change comes first. Pass a
        page's `cursor` to get the next.

        >>> import s3store
        >>> runs = s3store.open("memory://").runs
        >>> _ = runs.upsert("r1", conversation_id="c1"), runs.upsert("r2", parent_id="r1")
        >>> _ = runs.update("r1", state="FAILED")
        >>> [run.id for run in runs.list(state="FAILED", updated_since="12h")]
        ['r1']
        >>> [run.id for run in runs.list(parent_id="r1")]
        ['r2']
        """
        return page(lambda size: self._found(self._filter(filters), size, cursor), limit)

    def iter(self, *, on_damage: OnDamage = None, **filters: Unpack[RunFilters]) -> Iterator[Run]:
        """Yield all the runs that `list` would give page by page.

        A damaged run's error goes to `on_damage`, or else is raised after the last sound run.
        """
        return every(self._found(self._filter(filters), BATCH, None), on_damage)

    def add_tool_call(self, id: Id, call: ToolCall) -> ToolCall:
        """Record a call, and return it with its id. The run's version does not change."""
        calls = self._calls([call], ())
        return self._add(id, calls, TOOL_CALLS, *calls.tool_calls)

    def add_model_call(self, id: Id, call: ModelCall) -> ModelCall:
        """Like `add_tool_call`. The call's tokens are added to the run's totals."""
        calls = self._calls((), [call])
        return self._add(id, calls, MODEL_CALLS, *calls.model_calls)

    def tool_calls(self, id: Id, *, last: int | None = None) -> builtins.list[ToolCall]:
        """Return the run's tool calls, or only the `last` few, in the order first recorded."""
        check_count("last", last)
        return self._journal(id).read(lambda view: TOOL_CALLS.read(view, last))

    def model_calls(self, id: Id, *, last: int | None = None) -> builtins.list[ModelCall]:
        """Return the run's model calls, or only the `last` few, in the order first recorded."""
        check_count("last", last)
        return self._journal(id).read(lambda view: MODEL_CALLS.read(view, last))

    def set_value(
        self,
        id: Id,
        name: Id,
        value: Any,
        *,
        if_version: int | None = None,
        writer: Writer | None = None,
    ) -> None:
        """Keep a large value beside the run, and delete it with it. The version does not change."""
        prepared = self._prepared(names.check_id(name, "name"), "name", {"value": value})
        check_count("if_version", if_version)

        def change(draft: Draft) -> None:
            draft.require()
            check_version(draft.address, draft.facts["version"], if_version)
            prepared.write(draft[VALUES])

        self._commit(id, change, writer)

    def value(self, id: Id, name: Id) -> Any:
        """Return what `set_value` last kept under that name, or raise `NotFoundError`."""
        key = names.check_id(name, "name")

        def reader(view: View) -> Any:
            view.require()
            if (row := view[VALUES].get(key)) is None:
                raise NotFoundError(f"The {view.address} has no value {key!r}.")
            return _VALUE.load(view.address.head, row.value)["value"]

        return self._journal(id).read(reader)

    def delete(self, id: Id) -> None:
        """Delete the run with its history and calls."""
        self._delete(id)

    def lease(self, id: Id, *, wait: float | None = None) -> LeaseBlock:
        """A `with` block during which nobody else can write to the run.

        It waits up to `wait` seconds for another holder, by default the setting `lease_wait`, and
        then raises `LeasedError`.
        """
        return LeaseBlock(self._journal(id), wait)

    def _save(self, id: Id, edit: _Edit, if_version: int | None, writer: Writer | None) -> Run:
        check_count("if_version", if_version)

        def change(draft: Draft) -> Callable[[], Run]:
            check_version(draft.address, draft.facts.get("version", 0), if_version)
            fields, calls = edit(draft)
            tree = _latest(draft) if fields is None else add_version(draft, _stored(fields))
            for some in calls:
                some.write(draft)
            return partial(_run, draft, tree)

        def add_version(draft: Draft, fields: dict[str, Tree]) -> dict[str, Tree]:
            facts, now = draft.facts, draft.now()
            parent = Ref(*facts["latest"]) if facts else None
            tree = fields | {"version": draft.next_version(facts.get("version", 0))}
            document = Document.of(tree := tree | {"updated": now}, self._limit)
            stays = facts.get("state") == codec.unpack(tree["state"])
            changed = state_changed(draft) if stays else began
            # Retention and listings read these from the head, without building the document.
            facts |= {name: codec.unpack(tree[name]) for name in ("state", "version", *_LINKS)}
            facts |= {"created": facts.get("created", began), "changed": changed}
            facts["first"] = facts.get("first", tree["version"])
            warm = partial(documents.load, draft, parent) if parent else None
            draft.mark(Traits.of(facts, changed).ranks(), meanwhile=warm)
            facts["latest"] = [*documents.save(draft, document, parent)]
            return tree

        began = self._engine.client.now()  # Fixed, so that the markers are written only once.
        return self._commit(id, change, writer)()

    def _add(self, id: Id, calls: Additions, section: CallSection[Call], row: Prepared) -> Call:
        def change(draft: Draft) -> None:
            draft.require()
            calls.write(draft)

        journal = self._journal(id)
        journal.commit(change)
        return section.load(journal.address.head, row.id, row.value)

    def _calls(self, tool_calls: Iterable[ToolCall], model_calls: Iterable[ModelCall]) -> Additions:
        calls = {"tool_calls": tool_calls, "model_calls": model_calls}
        return Additions.take(calls, self._prepared)

    def _pack(self, run: Run, wanted: Iterable[str]) -> dict[str, Tree]:
        fields = {name: getattr(run, name) for name in wanted}
        for name in _LINKS:
            if fields.get(name) is not None:
                names.check_id(fields[name], name)
        if "state" in fields:
            fields["state"] = str(fields["state"])
        return codec.pack_fields(fields, self._limit)

    def _pack_changes(self, changes: Mapping[str, Any]) -> dict[str, Tree]:
        if unknown := changes.keys() - RunFields.__annotations__:
            settable = ", ".join(RunFields.__annotations__)
            raise InvalidValueError(f"Cannot update {min(unknown)!r}. A run has {settable}.")
        return self._pack(Run._checked({"id": "", **changes}), changes)

    def _filter(self, filters: RunFilters) -> Filter:
        if unknown := filters.keys() - RunFilters.__annotations__:
            known = ", ".join(RunFilters.__annotations__)
            raise InvalidValueError(f"Runs have no filter {min(unknown)!r}. They have {known}.")
        state, changed = filters.get("state"), filters.get("updated_since")
        ids = {
            "conversation_id": filters.get("conversation_id"),
            "parent_id": filters.get("parent_id"),
        }
        conversation, parent = (
            link_digest(None if id is None else names.check_id(id, name))
            for name, id in ids.items()
        )
        now = self._engine.client.now()
        return Filter(
            "" if state is None else RunState.parse(state),
            conversation,
            parent,
            time_of(filters.get("since"), now),
            None if changed is None else time_of(changed, now),
        )

    def _found(
        self, wanted: Filter, batch: int, cursor: str | None
    ) -> Iterator[listing.Found[Run]]:
        old = partial(format_1.candidates, self._engine, self._scope, wanted)
        return listing.marked(
            self._engine,
            self._scope,
            self.kind,
            wanted.indexes,
            lambda view: _load(view) if wanted.admits(wanted.traits(view)) else None,
            batch=batch,
            cursor=cursor,
            until=wanted.last_rank,
            unmarked=old if wanted.linked or wanted.by_change else None,
        )


def _stored(fields: dict[str, Tree]) -> dict[str, Tree]:
    return {k: value for k, value in fields.items() if value is not None or k not in _OPTIONAL}


def _latest(view: View) -> dict[str, Tree]:
    """The fields of the last save as they are stored, for the next save to start from."""
    view.require()
    tree: dict[str, Tree] = documents.load(view, Ref(*view.facts["latest"]))
    _RUN.unpack(view.address.head, tree, skip="data")
    return tree


def _load(view: View) -> Run:
    view.require()
    return _run(view, documents.load(view, Ref(*view.facts["latest"])))


def _load_version(view: View, version: int | None) -> Run:
    view.require()
    if version in (None, view.facts["version"]):
        return _load(view)
    position = version - view.facts["first"]
    if not 0 <= position < documents.count(view):
        raise NotFoundError(f"The {view.address} has no version {version}.")
    return _run(view, Chains.reaching(view, position, position + 1).build(position))


def _run(view: View, tree: Tree) -> Run:
    fields: Any = _RUN.unpack(view.address.head, tree)
    created, updated = moment(view.facts["created"]), moment(fields.pop("updated"))
    fields |= totals(view)
    return Run.model_construct(id=view.id, created_at=created, updated_at=updated, **fields)
