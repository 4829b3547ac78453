"""Lifecycle hooks that archive a Burr application as a run, with a tool call for each action."""

import hashlib
import logging
import time
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from burr.core import Action, Application, State
from burr.lifecycle import base as hooks

from s3store import (
    ConflictError,
    NotFoundError,
    Run,
    RunState,
    S3StoreError,
    ToolCall,
    aio,
    codec,
)
from s3store.archive import ArchiveLike, as_archive, one_call
from s3store.collections.runs import RunChanges
from s3store.integrations.burr import _private
from s3store.integrations.burr._guard import Guard
from s3store.integrations.burr.persister import partition

_ONE_STEP = (hooks.ExecuteMethod.step, hooks.ExecuteMethod.astep)
log = logging.getLogger("s3store")

Write = Callable[[], None]
"""The blocking part of a hook, which an async recorder runs off the event loop."""


@dataclass
class _Step:
    inputs: dict[str, Any] = field(default_factory=dict)
    items: list[Any] = field(default_factory=list)
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    clock: float = field(default_factory=time.perf_counter)


@dataclass
class _App:
    """What the recorder knows of one application."""

    ids: tuple[str | None, str]
    application: Callable[[], Application[Any] | None] = lambda: None
    """A weak reference, so that all of this goes when the application does."""
    steps: dict[int, _Step] = field(default_factory=dict)
    """The steps that are under way, by sequence id."""
    sources: dict[str, str] = field(default_factory=dict)
    """The source code of the actions that have run, by name."""
    last_step: int | None = None
    in_progress: bool = False
    """Whether its last step set the run to IN_PROGRESS, so that a halt must be recorded."""


class _Recorder(hooks.PreRunStepHook, hooks.PostStreamItemHook):
    """What the sync and the async recorder share. None of its hooks makes a request."""

    def __init__(self, archive: ArchiveLike = None) -> None:
        self.archive = as_archive(archive)
        self._apps: weakref.WeakKeyDictionary[object, _App] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.archive,)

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
        """Note the step's inputs and the time."""
        app = self._app(partition_key, app_id)
        if application := _private.calling_application():
            app.application = weakref.ref(application)
        # Some callers pass every input of the run, and Burr adds live objects under `__` names.
        declared = set().union(*action.optional_and_required_inputs)
        own = {k: v for k, v in inputs.items() if k in declared and not k.startswith("__")}
        app.steps[sequence_id] = _Step(codec.lenient(own))

    def post_stream_item(
        self, *, app_id: str, partition_key: str | None, sequence_id: int, item: Any, **_: Any
    ) -> None:
        """Keep the item until its step ends."""
        if step := self._app(partition_key, app_id).steps.get(sequence_id):
            step.items.append(codec.lenient(item))

    def _after_step(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        sequence_id: int,
        state: State[Any],
        action: Action,
        result: Any,
        exception: BaseException | None,
        **_: Any,
    ) -> Write:
        app = self._app(partition_key, app_id)
        if app.last_step is not None and app.last_step == sequence_id and not app.steps:
            return lambda: None  # If a save fails, `stream_result` reports the step a second time.
        app.in_progress, app.last_step = False, sequence_id
        step, application = app.steps.pop(sequence_id, None) or _Step(), app.application()
        error = None if exception is None else f"{type(exception).__name__}: {exception}"
        if error is None and result is None and application and application.state is state:
            error = "The action was cancelled or interrupted."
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
        record = partial(self._record, app, action, call, _parent_id(application))
        if (guard := Guard.of(state)) and guard.has_saver:
            # Burr calls the persister last, and only the save tells whether the step counts.
            guard.after_save.append(record)
            return lambda: None
        return partial(record, None)

    def _record(
        self,
        app: _App,
        action: Action,
        call: ToolCall,
        parent_id: str | None,
        save_error: BaseException | None,
    ) -> None:
        """Add the call to the run. Only a step whose state was saved sets the run's state."""
        if (source := app.sources.get(action.name)) is None:
            source = app.sources[action.name] = _source(action)
        digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()[:16]
        if isinstance(save_error, ConflictError):
            call = call.model_copy(update={"status": "REFUSED"})

        def edit(run: Run) -> RunChanges:
            changes: RunChanges = {"tool_calls": [call], "parent_id": run.parent_id or parent_id}
            if (digests := run.metadata.get("sources", {})).get(action.name) != digest:
                sourced = call.model_copy(update={"metadata": call.metadata | {"source": source}})
                changes["tool_calls"] = [sourced]
                changes["metadata"] = run.metadata | {"sources": digests | {action.name: digest}}
            if save_error is None:
                changes["state"] = RunState.FAILED if call.error else RunState.IN_PROGRESS
                changes["error"] = call.error
            return changes

        partition_key, app_id = app.ids
        app.in_progress = False
        try:
            with one_call(self.archive, after_failure=save_error is not None):
                partition(self.archive, partition_key).runs.upsert(app_id, edit)
            app.in_progress = save_error is None and not call.error
        except S3StoreError as error:
            if save_error is None:
                raise
            log.warning("Could not record a step whose save had failed: %s", error)

    def _after_call(
        self,
        *,
        app_id: str,
        partition_key: str | None,
        state: State[Any],
        method: hooks.ExecuteMethod,
        **_: Any,
    ) -> Write:
        app, guard = self._app(partition_key, app_id), Guard.of(state)
        halted = None if method in _ONE_STEP else RunState.READY_TO_RESUME
        if _is_finished(app.application()):
            halted = RunState.COMPLETE

        unsaved = guard.take_after_save() if guard else []  # Their save never began.

        def record_halt() -> None:
            for record in unsaved:
                record(InterruptedError())
            if halted and app.in_progress:
                with suppress(NotFoundError):
                    partition(self.archive, partition_key).runs.update(app_id, state=halted)
                app.in_progress = False

        return record_halt

    def _app(self, partition_key: str | None, app_id: str) -> _App:
        blank = _App((partition_key, app_id))
        if caller := _private.calling_hook_set():
            return self._apps.setdefault(caller, blank)
        # An async hook that wraps this one runs in a task of its own, apart from its caller.
        known = (self._apps.get(key) for ref in self._apps.keyrefs()[::-1] if (key := ref()))
        return next((app for app in known if app and app.ids == blank.ids), blank)


class ActionRecorder(_Recorder, hooks.PostRunStepHook, hooks.PostApplicationExecuteCallHook):
    """Archives what each action of an application did. Give it to `with_hooks`.

    The application becomes a run with its id, in the scope of its partition, and each step a tool
    call of that run. Any number of applications may share a recorder.

    >>> from burr.core import ApplicationBuilder, action
    >>> recorder = ActionRecorder("memory://burr-recorder")
    >>> greet = action(reads=[], writes=[])(lambda state, name: ({"text": f"Hi {name}"}, state))
    >>> builder = ApplicationBuilder().with_actions(greet=greet).with_transitions()
    >>> app = builder.with_entrypoint("greet").with_hooks(recorder).build()
    >>> _ = app.step({"name": "Ann"})
    >>> [(call.input, call.output) for call in recorder.archive.runs.tool_calls(app.uid)]
    [({'name': 'Ann'}, {'text': 'Hi Ann'})]
    """

    def post_run_step(self, **step: Any) -> None:
        """Record the step as a tool call."""
        self._after_step(**step)()

    def post_run_execute_call(self, **call: Any) -> None:
        """Record that the application has halted or finished."""
        self._after_call(**call)()


class AsyncActionRecorder(
    _Recorder, hooks.PostRunStepHookAsync, hooks.PostApplicationExecuteCallHookAsync
):
    """`ActionRecorder` for async applications: it does not block their event loop."""

    # These are plain functions that return coroutines. Burr runs the coroutines in tasks of their
    # own, where it is too late to ask which application is calling.

    def post_run_step(self, **step: Any) -> Coroutine[Any, Any, None]:
        """Record the step as a tool call."""
        return aio.call(self._after_step(**step))

    def post_run_execute_call(self, **call: Any) -> Coroutine[Any, Any, None]:
        """Record that the application has halted or finished."""
        return aio.call(self._after_call(**call))


def _parent_id(application: Application[Any] | None) -> str | None:
    parent = application and (application.spawning_parent_pointer or application.parent_pointer)
    return parent.app_id if parent else None


def _source(action: Action) -> str:
    try:
        return str(action.get_source())
    except (OSError, TypeError):  # It was typed at a prompt, or has no file.
        return "No source available"


def _is_finished(application: Application[Any] | None) -> bool:
    try:
        return application is not None and not application.has_next_action()
    except Exception:  # A condition may read what only a later call will put in the state.
        return False
