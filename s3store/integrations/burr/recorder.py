"""Lifecycle hooks that archive a Burr application as a run, with a tool call for each action."""

import hashlib
import os
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from burr.common.types import ParentPointer
from burr.core import Action, ApplicationGraph, State
from burr.core.application import PRIOR_STEP
from burr.lifecycle import base as hooks

from s3store import Archive, ConflictError, NotFoundError, Run, RunState, ToolCall, aio, codec
from s3store.archive import as_archive
from s3store.integrations.burr.persister import partition

_ONE_STEP = (hooks.ExecuteMethod.step, hooks.ExecuteMethod.astep)


@dataclass
class _Step:
    inputs: dict[str, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    clock: float = field(default_factory=time.perf_counter)


@dataclass
class _App:
    graph: "weakref.ref[ApplicationGraph] | None" = None
    parent_id: str | None = None
    steps: dict[int, _Step] = field(default_factory=dict)
    """Those under way, by sequence id."""
    run: Run | None = None
    """As this recorder last saw it."""
    sourced: set[str] = field(default_factory=set)
    """The actions whose source the run is known to have."""


class _Recorder(hooks.PostApplicationCreateHook, hooks.PreRunStepHook, hooks.PostStreamItemHook):
    """The hooks that make no request, and the work of those that do."""

    def __init__(self, archive: Archive | str | os.PathLike[str] | None = None) -> None:
        self.archive = as_archive(archive)
        self._apps: dict[tuple[str, str], _App] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.archive,)

    def post_application_create(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        application_graph: ApplicationGraph,
        parent_pointer: ParentPointer | None,
        spawning_parent_pointer: ParentPointer | None,
        **_: Any,
    ) -> None:
        parent = spawning_parent_pointer or parent_pointer
        key = (partition_key or "", app_id)
        app = _App(weakref.ref(application_graph), parent.app_id if parent else None)
        self._apps[key] = app
        # No hook tells of an application's end, but its graph goes with it.
        weakref.finalize(application_graph, self._forget, key, app)

    def pre_run_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        action: Action,
        inputs: dict[str, Any],
        **_: Any,
    ) -> None:
        # Some callers pass every input of the run, and Burr adds live objects under `__` names.
        declared = set().union(*action.optional_and_required_inputs)
        own = {k: v for k, v in inputs.items() if k in declared and not k.startswith("__")}
        self._app(partition_key, app_id).steps[sequence_id] = _Step(codec.lenient(own))

    def post_stream_item(
        self, *, app_id: str, partition_key: str | None, sequence_id: int, item: Any, **_: Any
    ) -> None:
        if step := self._app(partition_key, app_id).steps.get(sequence_id):
            step.items.append(codec.lenient(item))

    def _record_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        action: Action,
        result: Any,
        exception: BaseException | None,
        **_: Any,
    ) -> None:
        app = self._app(partition_key, app_id)
        step = app.steps.pop(sequence_id, None) or _Step()
        error = None if exception is None else f"{type(exception).__name__}: {exception}"
        metadata: dict[str, Any] = {"reads": [*action.reads], "writes": [*action.writes]}
        call = ToolCall(
            tool_name=action.name,
            input=step.inputs,
            output=codec.lenient(result),
            step=sequence_id,
            error=error,
            started_at=step.started_at,
            duration=time.perf_counter() - step.clock,
            metadata=metadata | ({"items": step.items} if step.items else {}),
        )
        archive = partition(self.archive, partition_key)
        try:
            _write(archive, app_id, app, action, call)
        except NotFoundError:  # The run was deleted, or expired, while the application lived.
            app.run, app.sourced = None, set()
            _write(archive, app_id, app, action, call)

    def _record_halt(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: hooks.ExecuteMethod,
        **_: Any,
    ) -> None:
        app = self._app(partition_key, app_id)
        if app.run is None or app.run.state != RunState.IN_PROGRESS:
            return
        if _is_finished(app.graph() if app.graph else None, state):
            halted = RunState.COMPLETE
        elif method in _ONE_STEP:
            return
        else:
            halted = RunState.READY_TO_RESUME
        with suppress(NotFoundError):
            app.run = partition(self.archive, partition_key).runs.update(app_id, state=halted)

    def _app(self, partition_key: str | None, app_id: str) -> _App:
        return self._apps.setdefault((partition_key or "", app_id), _App())

    def _forget(self, key: tuple[str, str], app: _App) -> None:
        if self._apps.get(key) is app:
            self._apps.pop(key, None)


class ActionRecorder(_Recorder, hooks.PostRunStepHook, hooks.PostApplicationExecuteCallHook):
    """For `with_hooks`. The run has the application's id, in the scope of its partition."""

    def post_run_step(self, **step: Any) -> None:
        self._record_step(**step)

    def post_run_execute_call(self, **call: Any) -> None:
        self._record_halt(**call)


class AsyncActionRecorder(
    _Recorder, hooks.PostRunStepHookAsync, hooks.PostApplicationExecuteCallHookAsync
):
    """`ActionRecorder` for async applications: it does not block their event loop."""

    async def post_run_step(self, **step: Any) -> None:
        await aio.call(self._record_step, **step)

    async def post_run_execute_call(self, **call: Any) -> None:
        await aio.call(self._record_halt, **call)


def _write(archive: Archive, app_id: str, app: _App, action: Action, call: ToolCall) -> None:
    """Add the call, and bring the run's state and digests of sources up to date, in one commit."""
    if app.run is None:
        with suppress(NotFoundError):
            app.run = archive.runs.get(app_id)
    sources = dict(app.run.metadata.get("sources", {})) if app.run else {}
    if action.name not in app.sourced:
        source = _source(action)
        digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:16]
        if sources.get(action.name) != digest:
            sources[action.name] = digest
            call = call.model_copy(update={"metadata": call.metadata | {"source": source}})
    state = RunState.FAILED if call.error else RunState.IN_PROGRESS
    fields: Any = {"state": state, "error": call.error}
    fields["metadata"] = (app.run.metadata if app.run else {}) | {"sources": sources}
    if app.run is None:
        with suppress(ConflictError):  # Another worker has just made it.
            run = Run(id=app_id, parent_id=app.parent_id, **fields)
            app.run = archive.runs.save(run, tool_calls=[call])
        app.run = app.run or archive.runs.update(app_id, tool_calls=[call], **fields)
    elif any(getattr(app.run, name) != value for name, value in fields.items()):
        app.run = archive.runs.update(app_id, tool_calls=[call], **fields)
    else:
        archive.runs.add_tool_call(app_id, call)
    app.sourced.add(action.name)


def _source(action: Action) -> str:
    try:
        return str(action.get_source())
    except (OSError, TypeError):  # It was typed at a prompt, or has no file.
        return "No source available"


def _is_finished(graph: ApplicationGraph | None, state: State[Any]) -> bool:
    if graph is None:
        return False
    try:
        return graph.get_next_node(state.get(PRIOR_STEP), state, graph.entrypoint.name) is None
    except Exception:  # A condition may read what only a later call will put in the state.
        return False
