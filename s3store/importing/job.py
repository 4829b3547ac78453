"""One import: its source's resources, its way through the records, and its report.

A source need not be thread-safe, so records are played one at a time on the caller's own thread.
Meanwhile the archive's threads read ahead for the next records and commit the earlier ones.
"""

import asyncio
import functools
import inspect
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from s3store import awaiting, names
from s3store.archive import ArchiveLike, as_archive, uncached
from s3store.collections.files import Progress
from s3store.collections.kinds import JournalKind
from s3store.errors import ConfigError, InvalidValueError, S3StoreError, UnavailableError
from s3store.extras import MissingExtraError
from s3store.importing.erased import ErasureWatch
from s3store.importing.landing import Landing, Shared
from s3store.importing.report import ImportReport
from s3store.importing.sources import Database, Location, without_secrets
from s3store.importing.target import Record
from s3store.journal import recency
from s3store.upkeep.forecast import Forecast
from s3store.upkeep.reports import Failure
from s3store.upkeep.work import Work, log

P = ParamSpec("P")
R = TypeVar("R")

_AHEAD = 8
"""How many records are being read, and how many committed, while one is played."""
_callers_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


class Options(TypedDict, total=False):
    """The keywords that every `import_from` takes."""

    dry_run: bool
    """Whether to write nothing, and only report what would be written."""
    include_deleted: bool
    """Whether to import again what was deleted, erased or expired here."""
    progress: Progress
    """Called with the number of records that are done, and the number of all."""


class Job(ExitStack):
    """A `with` block around one import. It is an `ExitStack`, for whatever the importer opens.

    An error of the source leaves the block as a `ConfigError` that shows no password.
    """

    def __init__(self, source: object, archive: ArchiveLike, **options: Unpack[Options]) -> None:
        super().__init__()
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"import_from() got an unexpected keyword argument {min(unknown)!r}")
        self.archive = as_archive(archive)
        """The archive that is imported into."""
        self.dry_run = bool(options.get("dry_run"))
        """Whether nothing may be written."""
        self._source, self._options = source, options
        self._loop = _callers_loop.get()
        self._own_loop = ExitStack()
        if self.archive is not getattr(archive, "sync", archive):
            self.callback(self.archive.close)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._own_loop:
            super().__exit__(kind, error, traceback)
        if isinstance(error, ModuleNotFoundError):
            raise MissingExtraError(
                f"Reading this source needs the module {error.name}, which is not installed.",
                name=error.name,
            ) from error
        if isinstance(error, Exception):
            hidden = without_secrets(error, self._source)
            if not isinstance(error, S3StoreError | MissingExtraError):
                failure = ConfigError(f"Could not read the source. {self._reason(error)}")
                raise failure from (error if hidden == str(error) else None)
            if hidden != str(error):
                error.args = (hidden,)

    def location(self) -> Location | None:
        """Where the source is, if it was given as text or as a path, and not as an object."""
        if isinstance(self._source, str | os.PathLike):
            return Location.parse(self._source)
        return None

    def database(self, location: Location, driver: str = "psycopg") -> Database:
        """Open a SQLite file or a PostgreSQL database, with `driver`, until the block ends."""
        return Database(location, driver, self, self.wait)

    def wrong_source(self, wanted: str) -> InvalidValueError:
        """The error for a source of a type that the importer cannot read."""
        return InvalidValueError(f"The source must be {wanted}, not {type(self._source).__name__}.")

    @overload
    def wait(self, result: Awaitable[R]) -> R: ...
    @overload
    def wait(self, result: R) -> R: ...
    def wait(self, result: Any) -> Any:
        """The result of a source's call, which is awaited if it is async.

        Under `aimport_from` it runs on the caller's event loop, and otherwise on one of the job's
        own.
        """
        if not inspect.isawaitable(result):
            return result

        async def finish() -> Any:
            return await result

        if self._loop is None:
            loop = self._loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name="s3store-import", daemon=True)
            thread.start()
            self._own_loop.callback(loop.close)
            self._own_loop.callback(thread.join)
            self._own_loop.callback(loop.call_soon_threadsafe, loop.stop)
        future = asyncio.run_coroutine_threadsafe(finish(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def run(self, records: Iterable[Record]) -> ImportReport:
        """Import the records. One that fails is named in the report, and the rest go on."""
        records, engine = list(records), self.archive._engine
        if not self.dry_run:
            engine.prepare_to_write()
        progress = self._options.get("progress") or (lambda done, total: None)
        include_deleted = bool(self._options.get("include_deleted"))
        forecast = Forecast(Work(engine, self.archive._scope))
        watch = ErasureWatch(engine, include_deleted)
        shared = Shared(self.archive, self.dry_run, include_deleted, watch.last_erased)
        landings = (Landing(record, shared) for record in records)
        outcomes, counts, size, failures = Counter[object](), Counter[str](), 0, []
        listed: Counter[tuple[names.Scope, str]] = Counter()

        progress(0, len(records))
        outages = 0
        played = map(Landing.play, engine.runtime.stream(Landing.open, landings, _AHEAD))
        ended = engine.runtime.stream(lambda each: each.finish(forecast), played, _AHEAD)
        for done, landing in enumerate(ended, 1):
            outcomes[landing.outcome] += 1
            if landing.outcome == "imported":
                counts[landing.record.kind] += 1
                size += landing.bytes
                if isinstance(landing.kind, JournalKind) and landing.kind.by_recency:
                    listed[landing.address.scope, landing.address.kind] += 1
            if landing.arrival:
                watch.add(landing.arrival)
            if landing.error:
                failures.append(self._failure(landing, landing.error))
            outages = outages + 1 if isinstance(landing.error, UnavailableError) else 0
            if outages > _AHEAD:
                raise UnavailableError(f"The import stopped; run it again. {landing.error}")
            progress(done, len(records))
        watch.recheck()

        # An imported record is old, but its head was modified just now. Without hints, a listing by
        # last write would have to read every such head to put them in order.
        for place, count in () if self.dry_run else listed.items():
            if count > recency.FEW:
                with suppress(S3StoreError):
                    recency.write_hints(uncached(self.archive)._engine, *place, all_heads=False)
        log.info("import: %s; %d failures", dict(counts), len(failures))
        return ImportReport(
            counts=dict(sorted((counts - watch.removed).items())),
            bytes=size,
            failures=sorted([*failures, *watch.failures]),
            dry_run=self.dry_run,
            unchanged=outcomes["unchanged"],
            deleted=outcomes["deleted"] + watch.removed.total(),
            expiring=forecast.counts(),
        )

    def _failure(self, landing: Landing, error: Exception) -> Failure:
        record = landing.record
        scope = (*self.archive.scope_names, *map(str, record.scope))
        return Failure(scope, record.kind, str(record.id), landing.key, self._reason(error))

    def _reason(self, error: Exception) -> str:
        text = str(error) if isinstance(error, S3StoreError) else f"{type(error).__name__}: {error}"
        return " ".join(without_secrets(text, self._source).split())


def awaited(import_from: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """The async twin of an `import_from`. It reads an async source on the caller's event loop."""

    @functools.wraps(import_from)
    async def aimport_from(*args: P.args, **kwargs: P.kwargs) -> R:
        token = _callers_loop.set(asyncio.get_running_loop())
        try:
            return await awaiting.call(import_from, *args, **kwargs)
        finally:
            _callers_loop.reset(token)

    aimport_from.__name__ = aimport_from.__qualname__ = "aimport_from"
    aimport_from.__doc__ = "Like `import_from`, with `await`. Use it for an async source."
    return aimport_from
