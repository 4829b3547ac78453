"""Portia's plans, runs, tool calls, outputs and end users in an archive. Needs no SDK.

Each is saved from a model or from its document, and read by passing its document to `build`.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from s3store import (
    Archive,
    CorruptError,
    InvalidNameError,
    InvalidValueError,
    NotFoundError,
    Plan,
    Run,
    RunState,
    Store,
    TooLargeError,
    ToolCall,
    Writer,
    codec,
)
from s3store.cache import Cache
from s3store.collections.runs import RunFields
from s3store.errors import log_damage
from s3store.integrations.portia.values import Types, join, split
from s3store.names import check_id

T = TypeVar("T")
Document = dict[str, Any]
Build = Callable[[Document], T]

PAGE_SIZE = 50
_RUNS_REMEMBERED = 10_000
# A key of the metadata, which also tells Portia's records from others in the archive.
_TYPES = "portia_types"
_USER = "user"
_VERSION = "_s3store_version"
"""Portia's runs have no field for a version. Copies and pickles keep this attribute instead."""


@dataclass
class _Holder:
    """The `Writer` of one `PlanRun` object. Portia saves such an object from several threads."""

    run: Callable[[], Any] = lambda: None
    """A weak reference to the object."""
    writer: Writer | None = None
    is_saved: bool = False
    """Whether the last save of the object was acknowledged."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class Records:
    """The work of `PortiaStorage`. Every save is made, or confirmed, by the server."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._runs = archive, archive.runs
        self._holders: dict[tuple[str, int], _Holder] = {}  # By the run's id and the object's.
        self._versions = Cache(_RUNS_REMEMBERED)  # For objects that do not know their own.

    def save_plan(self, plan: Any) -> None:
        """Store the plan, in place of any other with its id."""
        document, types = split(plan)
        query, metadata = document["plan_context"]["query"], {_TYPES: _inner(types)}
        stored = Plan(id=document["id"], query=query, data=document, metadata=metadata)
        self._archive.plans.save(stored)

    def plan(self, id: str, build: Build[T]) -> T:
        """Return the plan with that id. Raises `NotFoundError` if Portia saved none."""
        return _plan(_ours(self._archive.plans.get(id)), build)

    def plan_by_query(self, query: str, build: Build[T]) -> T:
        """Return the first sound plan that was saved with exactly that query."""
        damaged: list[CorruptError] = []
        for plan in self._archive.plans.find(query, on_damage=damaged.append):
            if _TYPES in plan.metadata:
                for damage in damaged:
                    log_damage(damage)
                return _plan(plan, build)
        raise damaged[0] if damaged else NotFoundError(f"No plan found for query: {query}")

    def save_run(self, run: Any) -> None:
        """Store the run. Raises `StaleError` if it has changed since this object was read or saved.

        An object's first save takes the run over. Later ones add a version only if it differs.
        """
        id = split(run["id"] if isinstance(run, dict) else run.id)[0]
        holder = self._holder(id, run)
        with holder.lock:
            fields = _run_fields(run)
            if holder.writer is None:
                holder.writer = self._first_writer(id, run, fields)
            was_saved, holder.is_saved = holder.is_saved, False
            if was_saved:
                saved = self._runs.upsert(id, writer=holder.writer, **fields)
            else:
                # This commits even if nothing differs. That makes other workers stale, and stops an
                # earlier save that got no answer from landing later.
                saved = self._runs.save(Run(id=id, **fields), writer=holder.writer)
            holder.is_saved = True
            self._note(run, saved)

    def run(self, id: str, build: Build[T]) -> T:
        """Return the run with that id. Raises `NotFoundError` if Portia saved none."""
        try:
            return self._run(_ours(self._runs.get(id)), build)
        except NotFoundError:
            self._versions.discard(id)
            raise

    def runs(self, state: str | None, page: int | None, build: Build[Any]) -> Document:
        """The fields of Portia's list response. Oldest first, so that new runs move no page."""
        if page and page < 0:
            raise InvalidValueError(f"Pages start at 1, not {page}.")
        runs = self._runs.iter(state=state, on_damage=log_damage)
        found = [run for run in runs if _TYPES in run.metadata][::-1]
        size = PAGE_SIZE if page else max(len(found), 1)
        start = ((page or 1) - 1) * size
        return {
            "results": [self._run(run, build) for run in found[start : start + size]],
            "count": len(found),
            "total_pages": max(-(-len(found) // size), 1),
            "current_page": page or 1,
        }

    def caught_up(self, run: Any, newer: Any) -> None:
        """Note that the object `run` was given the contents of `newer`, and so has its version."""
        id, _ = vars(run)[_VERSION] = vars(newer)[_VERSION]
        holder = self._holder(id, run)
        holder.writer, holder.is_saved = None, False

    def save_tool_call(self, call: Any) -> None:
        """Add the call to its run, with as much of its input and output as fits."""
        fields = {name: codec.lenient(value) for name, value in dict(call).items()}
        run_id = fields["plan_run_id"]

        def add(input: Any, output: Any) -> None:
            tool_call = ToolCall(
                tool_name=fields["tool_name"],
                input=input,
                output=output,
                step=fields["step"],
                status=fields["status"],
                error=output if fields["status"] == "FAILED" and type(output) is str else None,
                duration=fields["latency_seconds"],
                metadata={"end_user_id": fields["end_user_id"]},
            )
            if self._is_known(run_id):  # If it has been deleted, it must stay so.
                self._runs.add_tool_call(run_id, tool_call)
            else:  # Portia's backends take calls and outputs of a run that was never saved.
                self._runs.upsert(run_id, tool_calls=[tool_call])

        # An error here would fail the run, so a call that is too large loses its content instead.
        input, output, cut = fields["input"], fields["output"], "<over record_max_bytes>"
        for kept in ((input, output), (input, cut), (cut, output)):
            with suppress(TooLargeError):
                return add(*kept)
        return add(cut, cut)

    def save_output(self, run_id: str, name: str, output: Any) -> None:
        """Keep a step's output beside its run. A stale worker is refused, as in `save_run`."""
        key, value = _value_name(name), [*split(output)]
        # Portia does not say which object of the run is saving, but has put the output in it.
        for holder in self._holders_of(run_id):
            if (run := holder.run()) is not None and _step_outputs(run).get(name) is output:
                writer = holder.writer or Writer(self._version(run_id, run))
                return self._runs.set_value(run_id, key, value, writer=writer)
        if not self._is_known(run_id):
            self._runs.upsert(run_id)
        return self._runs.set_value(run_id, key, value, if_version=self._versions.get(run_id))

    def output(self, run_id: str, name: str) -> Any:
        """Return what `save_output` last kept under that name."""
        return join(*self._runs.value(run_id, _value_name(name)))

    def save_end_user(self, user: Any) -> Document:
        """Store the user, and return it with the `additional_data` of earlier saves merged in."""
        document, _ = split(user)
        store = self._user_store(document["external_id"])

        def merged(old: Document | None) -> Document:
            earlier = old["additional_data"] if old else {}
            return {**document, "additional_data": earlier | document["additional_data"]}

        def change(store: Store) -> Document:
            store[_USER] = new = merged(store.get(_USER))
            return new

        # Portia saves the user after every tool call, nearly always unchanged.
        old = store.get(_USER)
        return new if (new := merged(old)) == old else store.transact(change)

    def end_user(self, id: str) -> Document | None:
        """Return the user with that external id, if there is one."""
        user: Document | None = self._user_store(id).get(_USER)
        return user

    def _run(self, stored: Run, build: Build[T]) -> T:
        # The state in the archive wins over the document's, so that an operator can end a run.
        # Portia has no CANCELLED.
        state = RunState.FAILED if stored.state == RunState.CANCELLED else stored.state
        run = build(join(stored.data | {"state": str(state)}, stored.metadata[_TYPES]))
        self._note(run, stored)
        return run

    def _note(self, run: Any, stored: Run) -> None:
        """Remember the version that the object has just been read or saved as."""
        if not isinstance(run, dict):
            vars(run)[_VERSION] = stored.id, stored.version
            self._holder(stored.id, run)
        if stored.version > (self._versions.get(stored.id) or 0):
            self._versions.put(stored.id, stored.version, 1)

    def _version(self, id: str, run: Any) -> int | None:
        """The version that the object stems from, or else the last that was read or saved here."""
        run_id, version = getattr(run, _VERSION, ("", None))
        return cast(int | None, version if run_id == id else self._versions.get(id))

    def _first_writer(self, id: str, run: Any, fields: RunFields) -> Writer:
        """A writer for an object's first save.

        If it is not known which version the object stems from, the save is refused unless the
        stored run is blank or equal to it.
        """
        writer = Writer(version := self._version(id, run))
        if version is None:
            with suppress(NotFoundError):
                stored = self._runs.get(id, writer=writer)
                is_blank = not (stored.data or stored.metadata)  # It holds only calls and outputs.
                if not is_blank and any(getattr(stored, k) != v for k, v in fields.items()):
                    return Writer(version=0)
        return writer

    def _is_known(self, run_id: str) -> bool:
        return bool(self._versions.get(run_id))

    def _holder(self, run_id: str, run: object) -> _Holder:
        if isinstance(run, dict):  # A bare document, whose life cannot be watched.
            return _Holder()
        new, key = _Holder(weakref.ref(run)), (run_id, id(run))
        if (holder := self._holders.setdefault(key, new)) is new:
            weakref.finalize(run, self._holders.pop, key)
        return holder

    def _holders_of(self, run_id: str) -> list[_Holder]:
        return [holder for (id, _), holder in self._holders.copy().items() if id == run_id]

    def _user_store(self, id: str) -> Store:
        return self._archive.stores.reserved(user_store_name(id))


def user_store_name(id: str) -> str:
    """The reserved store that holds the end user with this external id."""
    return f"portia/end-user/{id}"


Stored = TypeVar("Stored", Plan, Run)


def _ours(stored: Stored) -> Stored:
    if _TYPES not in stored.metadata:
        raise NotFoundError(f"Portia has not saved {stored.id!r}.")
    return stored


def _inner(types: Types) -> Types:
    """The note of classes without the outermost one, which is for `build` to choose."""
    return {"items": types.get("items", {})}


def _plan(stored: Plan, build: Build[T]) -> T:
    return build(join(stored.data, stored.metadata[_TYPES]))


def _run_fields(run: Any) -> RunFields:
    document, types = split(run)
    final = document["outputs"]["final_output"] or {}
    error = final.get("value", final.get("summary")) if document["state"] == "FAILED" else None
    return RunFields(
        state=document["state"],
        data=document,
        plan_id=document["plan_id"],
        error=error if type(error) is str else None,
        metadata={_TYPES: _inner(types)},
    )


def _value_name(output_name: str) -> str:
    """A model names the outputs, so a name may be empty or too long. Its digest stands in then."""
    try:
        return check_id(output_name)
    except InvalidNameError:
        return hashlib.sha256(codec.dumps(output_name)).hexdigest()


def _step_outputs(run: Any) -> dict[str, Any]:
    outputs: dict[str, Any] = dict(run.outputs)["step_outputs"]
    return outputs
