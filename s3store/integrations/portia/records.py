"""Portia's plans, runs, tool calls, outputs and end users in an archive. Needs no SDK.

Each is saved from a model or from its document, and read by passing its document to `build`.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from s3store import (
    Archive,
    ConflictError,
    InvalidValueError,
    NotFoundError,
    Plan,
    Run,
    RunState,
    Store,
    TooLargeError,
    ToolCall,
    codec,
)
from s3store.cache import Cache
from s3store.integrations.portia.values import Types, join, split

T = TypeVar("T")
Document = dict[str, Any]
Build = Callable[[Document], T]

PAGE_SIZE = 50
_REMEMBERED_BYTES = 4 * 2**20
_ENTRY_BYTES = 300
_TYPES = "portia_types"  # In metadata. It also tells Portia's records from others in the archive.
_USER = "user"


class _Seen(NamedTuple):
    version: int = 0
    digest: bytes = b""


@dataclass
class _Copy:
    """One object that stands for a run. Portia saves it from several threads."""

    run_id: str = ""
    seen: _Seen | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Records:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._runs = archive, archive.runs
        self._last = Cache(_REMEMBERED_BYTES)  # What was last read or written, by kind and id.
        # Portia's runs have no room for a version, so it is kept here for as long as they live.
        self._copies: dict[int, _Copy] = {}

    def save_plan(self, plan: Any) -> None:
        document, types = split(plan)
        id, digest = document["id"], _digest(document, types)
        if self._last.get(("plan", id)) != digest:
            self._last.discard(("plan", id))
            query = document["plan_context"]["query"]
            stored = Plan(id=id, query=query, data=document, metadata={_TYPES: _inner(types)})
            self._archive.plans.save(stored)
            self._last.put(("plan", id), digest, _ENTRY_BYTES)

    def plan(self, id: str, build: Build[T]) -> T:
        self._last.discard(("plan", id))
        return self._plan(_ours(self._archive.plans.get(id)), build)

    def plan_by_query(self, query: str, build: Build[T]) -> T:
        for plan in self._archive.plans.find(query):
            if _TYPES in plan.metadata:
                return self._plan(plan, build)
        raise NotFoundError(f"No plan found for query: {query}")

    def save_run(self, run: Any) -> None:
        """Raises `ConflictError` if the run was saved since this object of it was read or saved.

        An object that was neither, such as a copy, goes by the last one that was.
        """
        copy = self._copy(run)
        with copy.lock:
            document, types = split(run)
            id, digest = document["id"], _digest(document, types)
            seen = (copy.run_id == id and copy.seen) or self._last.get(("run", id)) or _Seen()
            if seen.digest != digest:
                self._saw(copy, id, _Seen(seen.version))  # A write that fails may yet have landed.
                seen = _Seen(self._write(document, types, seen.version), digest)
                self._saw(copy, id, seen)
            copy.run_id, copy.seen = id, seen

    def run(self, id: str, build: Build[T]) -> T:
        try:
            return self._run(_ours(self._runs.get(id)), build)
        except NotFoundError:
            self._last.discard(("run", id))
            raise

    def runs(self, state: str | None, page: int | None, build: Build[Any]) -> Document:
        """The fields of Portia's list response. Oldest first, so that new runs move no page."""
        if page is not None and page < 1:
            raise InvalidValueError(f"Pages start at 1, not {page}.")
        found = [run for run in self._runs.iter(state=state) if _TYPES in run.metadata][::-1]
        size = PAGE_SIZE if page else max(len(found), 1)
        start = ((page or 1) - 1) * size
        return {
            "results": [self._run(run, build) for run in found[start : start + size]],
            "count": len(found),
            "total_pages": max(-(-len(found) // size), 1),
            "current_page": page or 1,
        }

    def caught_up(self, run: Any, newer: Any) -> None:
        """Note that `run` was given the contents of `newer`, and so has its version."""
        copy, source = self._copy(run), self._copy(newer)
        copy.run_id, copy.seen = source.run_id, source.seen

    def save_tool_call(self, call: Any) -> None:
        fields = {name: codec.lenient(value) for name, value in dict(call).items()}
        run_id = fields["plan_run_id"]

        def add(input: Any, output: Any) -> None:
            record = ToolCall(
                tool_name=fields["tool_name"],
                input=input,
                output=output,
                step=fields["step"],
                status=fields["status"],
                error=output if fields["status"] == "FAILED" and type(output) is str else None,
                duration=fields["latency_seconds"],
                metadata={"end_user_id": fields["end_user_id"]},
            )
            self._add_to(run_id, lambda: self._runs.add_tool_call(run_id, record))

        # An error here would fail the run, so keep as much of the call as fits.
        input, output, cut = fields["input"], fields["output"], "<over record_max_bytes>"
        for kept in ((input, output), (input, cut), (cut, output)):
            with suppress(TooLargeError):
                return add(*kept)
        return add(cut, cut)

    def save_output(self, run_id: str, name: str, output: Any) -> None:
        """Refused like a stale run, whose worker would otherwise replace the present one's."""
        version = (self._last.get(("run", run_id)) or _Seen()).version or None
        value = [*split(output)]
        self._add_to(run_id, lambda: self._runs.set_value(run_id, name, value, if_version=version))

    def output(self, run_id: str, name: str) -> Any:
        return join(*self._runs.value(run_id, name))

    def save_end_user(self, user: Any) -> Document:
        """Returns the user as stored: with the `additional_data` of earlier saves."""
        document, _ = split(user)
        id = document["external_id"]

        def merged(old: Document | None) -> Document:
            earlier = old["additional_data"] if old else {}
            return {**document, "additional_data": earlier | document["additional_data"]}

        def change(store: Store) -> Document:
            if (new := merged(old := store.get(_USER))) != old:
                store[_USER] = new
            return new

        if line := self._last.get((_USER, id)):
            last: Document = codec.loads(line)
            if merged(last) == last:
                return last
        self._last.discard((_USER, id))
        return self._saw_user(self._user_store(id).transact(change))

    def end_user(self, id: str) -> Document | None:
        self._last.discard((_USER, id))
        user = self._user_store(id).get(_USER)
        return self._saw_user(user) if user else None

    def _plan(self, stored: Plan, build: Build[T]) -> T:
        plan = build(join(stored.data, stored.metadata[_TYPES]))
        self._last.put(("plan", stored.id), _digest(*split(plan)), _ENTRY_BYTES)
        return plan

    def _run(self, stored: Run, build: Build[T]) -> T:
        # The archive's state rules, so that an operator can end a run. Portia has no CANCELLED.
        state = RunState.FAILED if stored.state == RunState.CANCELLED else stored.state
        run = build(join(stored.data | {"state": str(state)}, stored.metadata[_TYPES]))
        self._saw(self._copy(run), stored.id, _Seen(stored.version, _digest(*split(run))))
        return run

    def _write(self, document: Document, types: Types, version: int) -> int:
        final = document["outputs"]["final_output"] or {}
        error = final.get("value", final.get("summary")) if document["state"] == "FAILED" else None
        run = Run(
            id=document["id"],
            state=document["state"],
            data=document,
            plan_id=document["plan_id"],
            error=error if type(error) is str else None,
            metadata={_TYPES: _inner(types)},
            version=version,
        )
        try:
            return self._runs.save(run).version
        except ConflictError:
            if version:
                raise
            stored = self._runs.get(run.id)
            if (stored.data, stored.metadata, stored.state) == (run.data, run.metadata, run.state):
                return stored.version
            if stored.data or stored.metadata:
                raise
        # Only what `_add_to` left there.
        return self._runs.save(run.model_copy(update={"version": stored.version})).version

    def _add_to(self, run_id: str, add: Callable[[], object]) -> None:
        """Portia's backends take calls and outputs of a run that was never saved."""
        try:
            add()
        except NotFoundError:
            if (self._last.get(("run", run_id)) or _Seen()).version:
                raise  # It was deleted, and must stay so.
            with suppress(ConflictError):
                self._runs.save(Run(id=run_id))
            add()

    def _copy(self, run: object) -> _Copy:
        if isinstance(run, dict):  # A bare document, whose life cannot be watched.
            return _Copy()
        new = _Copy()
        if (copy := self._copies.setdefault(id(run), new)) is new:
            weakref.finalize(run, self._copies.pop, id(run))
        return copy

    def _saw(self, copy: _Copy, id: str, seen: _Seen) -> None:
        copy.run_id, copy.seen = id, seen
        if seen.version >= (self._last.get(("run", id)) or _Seen()).version:
            self._last.put(("run", id), seen, _ENTRY_BYTES)

    def _saw_user(self, user: Document) -> Document:
        line = codec.dumps(user)
        self._last.put((_USER, user["external_id"]), line, len(line) + _ENTRY_BYTES)
        return user

    def _user_store(self, id: str) -> Store:
        return self._archive.stores.reserved(f"portia/end-user/{id}")


Stored = TypeVar("Stored", Plan, Run)


def _ours(stored: Stored) -> Stored:
    if _TYPES not in stored.metadata:
        raise NotFoundError(f"Portia has not saved {stored.id!r}.")
    return stored


def _inner(types: Types) -> Types:
    """Without the record's own class, which is for `build` to choose."""
    return {"items": types.get("items", {})}


def _digest(document: Document, types: Types) -> bytes:
    return hashlib.sha256(codec.dumps([document, _inner(types)])).digest()
