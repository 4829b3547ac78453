"""The base of every recorder, and the choice of a scope for one request's runs."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce, wraps
from typing import Any, Self, TypedDict, TypeVar, cast

from s3store import names
from s3store.archive import Archive, ArchiveLike, as_archive
from s3store.collections._base import check_count
from s3store.errors import InvalidValueError
from s3store.recording.backlog import backlog_of
from s3store.recording.batch import Mask
from s3store.recording.run import RecordedRun

Method = TypeVar("Method", bound=Callable[..., object])

_scope: ContextVar[tuple[str, ...] | None] = ContextVar("recording_scope", default=None)


@contextmanager
def scope(*scope_names: names.Id) -> Iterator[None]:
    """A block whose runs go to this scope of each recorder's archive, with all their children.

    It holds for the thread or task that enters it, and for the tasks started inside. An inner
    block takes the place of an outer one.
    """
    before = _scope.get()
    _scope.set(reduce(names.Scope.child, scope_names, names.ROOT).names)
    try:
        yield
    finally:
        _scope.set(before)  # A generator may leave the block in another context.


@dataclass(frozen=True, slots=True)
class RecorderStats:
    """What a recorder has done since it was made."""

    commits: int = 0
    failures: int = 0
    """Commits that failed or took over three seconds. An outage only delays their events."""
    lost: int = 0
    """Events that were dropped, or stored without all of their content."""
    queued_bytes: int = 0
    """What waits to be stored now, from all of the process's recorders on this URL."""


class Options(TypedDict, total=False):
    """The keywords of `Recorder`, for a subclass to pass on."""

    content: bool
    mask: Mask | None
    queue_bytes: int


class Recorder:
    """Records runs in the background. Each framework's recorder is a subclass that translates.

    `content=False` leaves out inputs, outputs and the text of errors. `mask` is given each of
    those as a plain value, and returns what to store. `queue_bytes` bounds what waits in memory.

    >>> recorder = Recorder("memory://", mask=lambda value: str(value).replace("Ann", "***"))
    >>> run = recorder.start(name="greeter", input="I am Ann")
    >>> run.tool_call("greet", output="Hello, Ann")
    >>> run.finish(output="Done")
    >>> recorder.force_flush()
    True
    >>> [call.output for call in recorder.archive.runs.tool_calls(run.id)]
    ['Hello, ***']
    """

    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        content: bool = True,
        mask: Mask | None = None,
        queue_bytes: int = 128 * 2**20,
    ) -> None:
        if not isinstance(content, bool):
            raise InvalidValueError("content must be True or False. Give a function as mask=.")
        if not (mask is None or callable(mask)):
            raise InvalidValueError("mask must be a function from a value to what is stored.")
        check_count("queue_bytes", queue_bytes, 1, optional=False)
        self.archive = as_archive(archive)
        self.content, self.mask, self.queue_bytes = content, mask, queue_bytes
        self.backlog = backlog_of(self.archive)
        self.counts: Counter[str] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        options = {name: getattr(self, name) for name in Options.__annotations__}
        return partial(type(self), **options), (self.archive,)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a framework's settings must still report to this recorder.

    def start(
        self,
        *,
        id: str | None = None,
        parent: RecordedRun | None = None,
        archive: Archive | None = None,
        **fields: Any,
    ) -> RecordedRun:
        """Begin a run with these fields of a `Run`, in the `scope` chosen here or with its parent.

        A child without a `conversation_id` has its parent's. `archive` is where the run's session
        is stored, as for `RecordedRun.place`.
        """
        run = RecordedRun(self, id, parent, _scope.get())
        if archive:
            run.place(archive)
        if parent and fields.get("conversation_id") is None:
            fields["conversation_id"] = parent.conversation_id
        run.begin(parent_id=parent and parent.id, **fields)
        return run

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        """Wait until the events so far are stored. Returns False if any was not, or not in time."""
        return self.backlog.flush(lambda run: run.recorder is self, timeout_millis / 1000)

    def shutdown(self) -> None:
        """Flush, for frameworks that ask for it. A normal exit needs no such call."""
        self.force_flush(self.archive.settings.timeout * 1000)

    def stats(self) -> RecorderStats:
        """Count the commits, the failures and the lost events so far."""
        with self.backlog.lock:
            return RecorderStats(**self.counts, queued_bytes=self.backlog.size)

    def soon(self, chore: Callable[[], object]) -> None:
        """Call `chore` once on the recorder's thread in a moment, or else before the next flush."""
        self.backlog.soon(partial(guarded(lambda _: chore()), self))


def guarded(method: Method) -> Method:
    """Decorate a recorder's method so that its exception is logged and counted, and not raised."""

    @wraps(method)
    def call(recorder: Recorder, /, *args: Any, **kwargs: Any) -> None:
        try:
            method(recorder, *args, **kwargs)
        except Exception as error:
            with recorder.backlog.lock:
                recorder.counts["lost"] += 1
            # The error's text may quote content, which must not get past the mask in a log.
            lines = "".join(traceback.format_tb(error.__traceback__))
            message = "A recorder could not read an event: %s at\n%s"
            recorder.backlog.warn(message, type(error).__name__, lines)

    return cast(Method, call)
