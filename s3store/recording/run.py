"""One invocation of an agent while it is being recorded."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, cast

from s3store import codec
from s3store.archive import Archive
from s3store.codec.exact import safe_repr
from s3store.collections import scope_holds
from s3store.collections.runs import ModelCall, Run, RunChanges, RunState, ToolCall
from s3store.errors import HeldError, NotFoundError
from s3store.recording.backlog import LATE, RunQueue, backlog_of, lies_in
from s3store.recording.batch import Batch, ContentField, Event
from s3store.recording.content import Content
from s3store.upkeep.erasures import last_erased

if TYPE_CHECKING:
    from s3store.recording.recorder import Recorder

# How many seconds a run's start, an event and its end each wait for other events to share a commit.
# So a run that ends within a second costs one commit, and any event is stored within two seconds.
_AFTER_START, _AFTER_EVENT, _AFTER_END = 1.0, 1.5, 0.1
_CANCELLATIONS = (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt)


class RecordedRun:
    """What an adapter tells about one run. `Recorder.start` makes one.

    No method makes a request, and any thread may call any of them, also after `finish`. They take
    the fields of a `Run`, a `ToolCall` or a `ModelCall` as keywords. `input`, `output` and `error`
    are content: any object or a `Content`, and for `error` an exception or text. Nothing else is
    masked, so `metadata` must hold no content.
    """

    def __init__(
        self,
        recorder: "Recorder",
        id: str | None,
        parent: "RecordedRun | None",
        scope: tuple[str, ...] | None,
    ) -> None:
        self.recorder, self._backlog = recorder, recorder.backlog
        self._token = recorder.archive._engine.runtime.token
        self.id = id or f"run-{self._token()}"
        self.finished = False
        self.conversation_id: str | None = None
        self._started_at, self._began = datetime.now(UTC), time.monotonic()
        self._metadata: dict[str, Any] = {}
        self._open: dict[OpenCall, None] = {}
        self._is_sent = self._is_stored = False

        self._anchor: RecordedRun = parent._anchor if parent else self
        """The run that decides in which scope this one is stored: itself, or an ancestor."""
        self._place: Archive | None = None
        """If this run is an anchor, the scope that it has decided on. None while that is open."""
        self._scope: tuple[str, ...] | None = parent._scope if parent else None
        """The names of the `scope` block that holds for this run, if one does."""
        if scope is not None:
            self._scope, place = scope, recorder.archive.scope(*scope)
            if not (self._anchor._place and self.archive.scope_names == place.scope_names):
                self._anchor, self._place = self, place

        self.queue = RunQueue()
        self.lost = 0
        """How many of its events were dropped, or stored without all of their content."""

    @property
    def archive(self) -> Archive:
        """The scope in which the run is stored, as far as that is known."""
        return self._anchor._place or self.recorder.archive

    def begin(self, **fields: Any) -> None:
        """Report the run as in progress. `Recorder.start` calls this."""
        self._started_at = fields.get("started_at") or self._started_at
        late = max(time.time() - self._started_at.timestamp(), 0.0)
        fields |= {"state": RunState.IN_PROGRESS, "started_at": self._started_at}
        self._set(fields, _AFTER_START - late)

    def update(self, **fields: Any) -> None:
        """Set some of the run's fields. None changes nothing, and `metadata` is merged."""
        self._set(fields, _AFTER_EVENT)

    def place(self, archive: Archive) -> None:
        """Store the run and its children in their session's scope, so that one erasure takes all.

        This has no effect if a `scope` block holds, if that scope is not inside the recorder's
        archive, or if the run has been stored already. Its ancestors go there too, unless their
        scope is decided. If it is, this run is stored apart from them, unless they are in that
        scope or inside it.
        """
        own = self.recorder.archive
        is_ours = backlog_of(archive) is self._backlog and lies_in(archive, own)
        if self._scope is not None or not is_ours:
            return
        place = own.scope(*archive.scope_names[len(own.scope_names) :])
        with self._backlog.lock:
            if not self._anchor._place:
                self._anchor._place = place
            elif not (self._anchor is self or self._is_sent or lies_in(self.archive, place)):
                self._anchor, self._place = self, place

    def finish(self, state: RunState | str | None = None, **fields: Any) -> None:
        """Report the run's end, with its `output` or `error`, and end its open calls likewise.

        Without a `state`, it follows from the error: none is `COMPLETE`, a cancellation or Ctrl-C
        is `CANCELLED`, and any other is `FAILED`.
        """
        if isinstance(fields.get("error"), _CANCELLATIONS):
            state, fields["error"] = state or RunState.CANCELLED, None
        state = state or (RunState.COMPLETE if fields.get("error") is None else RunState.FAILED)
        self.finished = True
        for call in [*self._open]:
            call.finish(RunState.CANCELLED if state != RunState.NEED_CLARIFICATION else state)
        if fields.get("duration") is None:
            fields["duration"] = max(time.time() - self._started_at.timestamp(), 0.0)
        self._set(fields | {"state": state}, _AFTER_END)

    def tool_call(self, tool_name: str, **fields: Any) -> None:
        """Report a whole tool call. An `id`, if given, must be unique within the run."""
        self._call(ToolCall, self._captured(fields) | {"tool_name": tool_name})

    def model_call(self, **fields: Any) -> None:
        """Report a whole model call. An `id`, if given, must be unique within the run."""
        self._call(ModelCall, self._captured(fields))

    def begin_tool_call(self, tool_name: str, **fields: Any) -> "OpenCall":
        """Report that a tool was called. Until it finishes, its status is `IN_PROGRESS`."""
        return OpenCall(self, ToolCall, fields | {"tool_name": tool_name})

    def begin_model_call(self, **fields: Any) -> "OpenCall":
        """Note that a model was called. The call is stored when it finishes."""
        return OpenCall(self, ModelCall, fields)

    def lose(self, reason: str, events: int = 1) -> None:
        """Count events that cannot be stored. The next commit puts the count in `lost_events`."""
        if not events:
            return
        with self._backlog.lock:
            self.lost += events
            self.recorder.counts["lost"] += events
        self._backlog.warn(f"The run %r lost events: {reason}.", self.id)

    def store(self, batch: Batch) -> None:
        """Commit a batch. The backlog calls this, on its own thread, and may repeat it."""
        with self._backlog.lock:
            archive = self._anchor._place = self.archive
            self._is_sent = True
        changes = batch.changes(archive, self.id, self.recorder.mask, self.lose)
        metadata = changes.get("metadata", {}) | ({"lost_events": self.lost} if self.lost else {})

        def edit(run: Run) -> RunChanges:
            if self._is_stored and not run.version:
                raise NotFoundError  # A run that was deleted or erased must not come back.
            return cast(RunChanges, changes | {"metadata": run.metadata | metadata})

        with suppress(NotFoundError):
            if self._is_stored:
                archive.runs.upsert(self.id, edit)
            else:
                self._create(edit)
            with self._backlog.lock:
                self.recorder.counts["commits"] += 1
        self._is_stored = True
        for each in batch.contents():
            each.output = None

    def _create(self, edit: Callable[[Run], RunChanges]) -> None:
        """Make the run's first commit, which must not bring an erased user back."""
        archive, anchor, began = self.archive, self._anchor, self._anchor._began
        if anchor._is_stored:
            archive.runs.get(anchor.id)  # This raises `NotFoundError` if it has been erased.
            began = self._began
        archive.runs._journal(self.id).assume_new()
        archive.runs.upsert(self.id, edit)
        # An erasure stores its erasure mark before it looks for records. So if there is none after
        # the commit, any erasure will find the run. If there is one from after the run began, the
        # erasure may have missed it, and it is deleted here.
        if time.monotonic() - began > LATE:
            erased = last_erased(archive._engine, archive._scope) or 0.0
            if archive._engine.client.now() - erased < time.monotonic() - began:
                with suppress(HeldError):
                    scope_holds.check_not_held(archive._engine, archive._scope)
                    archive.runs.delete(self.id)

    def _set(self, fields: dict[str, Any], delay: float) -> None:
        fields = self._captured(fields)
        self.conversation_id = fields.get("conversation_id", self.conversation_id)
        if "metadata" in fields:
            fields["metadata"] = self._metadata = self._metadata | fields["metadata"]
        self._backlog.add(self, Event(Run, fields), delay)

    def _call(self, model: type[ToolCall | ModelCall], fields: dict[str, Any]) -> None:
        fields = {"id": fields.get("id") or self._token()} | fields
        self._backlog.add(self, Event(model, fields), _AFTER_END if self.finished else _AFTER_EVENT)

    def _captured(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields that are not None, copied so that the agent may change the originals."""
        fields = {name: value for name, value in fields.items() if value is not None}
        for name in ("input", "output"):
            value = fields.pop(name, None)
            if value is not None and self.recorder.content:
                fields[name] = ContentField(_content(value))
        if "status" in fields:
            fields["status"] = str(fields["status"])
        if "error" in fields:
            fields["error"] = self._error(fields["error"])
        if "metadata" in fields:
            fields["metadata"] = codec.lenient(fields["metadata"])
        return fields

    def _error(self, error: object) -> ContentField | str:
        """An error's text is content, but its class is not."""
        if not isinstance(error, BaseException):
            return ContentField(_content(error), prefix="") if self.recorder.content else "Error"
        name, text = type(error).__name__, safe_repr(error, str)
        return ContentField(Content(text), f"{name}: ") if text and self.recorder.content else name


class OpenCall:
    """A tool call or a model call that has begun, and times itself."""

    def __init__(
        self, run: RecordedRun, model: type[ToolCall | ModelCall], fields: dict[str, Any]
    ) -> None:
        self._run, self._model, self._began = run, model, time.perf_counter()
        id = fields.get("id") or run._token()
        self.fields: dict[str, Any] = {"id": id, "started_at": datetime.now(UTC)}
        run._open[self] = None
        self.update(**fields)

    def update(self, **fields: Any) -> None:
        """Set some of the call's fields, before or after it finishes, as `RecordedRun.update`."""
        fields = self._run._captured(fields)
        if "status" in fields and self._model is ModelCall:
            fields["metadata"] = fields.get("metadata", {}) | {"status": fields.pop("status")}
        if "metadata" in fields:
            fields["metadata"] = self.fields.get("metadata", {}) | fields["metadata"]
        self.fields = self.fields | fields
        if self not in self._run._open:
            self._run._call(self._model, self.fields)
        elif self._model is ToolCall:
            self._run._call(ToolCall, {"status": str(RunState.IN_PROGRESS)} | self.fields)

    def finish(self, status: str | None = None, **fields: Any) -> None:
        """Report the call's end. A `status` is for one that neither succeeded nor failed."""
        if self._run._open.pop(self, True):  # The end of its run had cancelled it, but it went on.
            self.fields = {
                k: v for k, v in self.fields.items() if (k, v) != ("status", "CANCELLED")
            }
        if isinstance(fields.get("error"), _CANCELLATIONS):
            status, fields["error"] = RunState.CANCELLED, None
        self.update(**{"duration": time.perf_counter() - self._began} | fields, status=status)


def _content(value: object) -> Content:
    return value if isinstance(value, Content) else Content(value)
