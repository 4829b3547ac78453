"""The archive that users open."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, runtime_checkable

from s3store import calls, names
from s3store import settings as settings_module
from s3store.buckets.counters import Stats
from s3store.cache import Cache, cached_property
from s3store.catalog import kind as _catalog_kind  # noqa: F401  It registers itself.
from s3store.catalog.results import SqlResult
from s3store.collections import _following, _readable, kinds, scopes
from s3store.collections._pages import OnDamage, Since
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints
from s3store.collections.conversations import Conversations
from s3store.collections.files import FilePath, Progress
from s3store.collections.memories import Memories
from s3store.collections.outputs import Outputs
from s3store.collections.plans import Plans
from s3store.collections.runs import Runs
from s3store.collections.stores import Stores
from s3store.collections.workspaces import Workspaces
from s3store.errors import InvalidValueError
from s3store.journal.engine import Engine
from s3store.names import Id
from s3store.readable import Excerpt, ReadableMessage
from s3store.search.hits import Hits
from s3store.settings import Settings
from s3store.upkeep.reports import CopyReport, EraseReport, GcReport, IndexReport, Report, Usage

if TYPE_CHECKING:
    from s3store.aio import AsyncArchive
    from s3store.upkeep.doctor import DoctorReport
    from s3store.upkeep.retention import Retention
    from s3store.upkeep.trash import Trash


def open(
    url: str | os.PathLike[str] | None = None, *, client: Any = None, **settings: Any
) -> "Archive":
    """Open the archive at `s3://bucket/prefix`, a folder or `memory://`. Makes no request.

    `client` is a ready boto3 S3 client. Other keywords are settings.

    >>> archive = open("memory://")
    >>> _ = archive.conversations.append("c1", {"role": "user", "content": "Hello"})
    >>> [message.data["content"] for message in archive.conversations.messages("c1")]
    ['Hello']
    """
    return Archive(Engine.connect(settings_module.load(url=url, **settings), client))


def one_call(archive: "Archive", *, after_failure: bool = False) -> AbstractContextManager[None]:
    """A block whose calls share one `timeout`, also those that it awaits.

    With `after_failure`, they fail at once in an outage that an earlier call has already waited
    out. That suits cleaning up.
    """
    return calls.entering(-math.inf) if after_failure else archive._engine.runtime.call()


def at_once(archive: "Archive", *functions: Callable[[], Any]) -> list[Any]:
    """Call the functions side by side on the archive's threads. Returns their results in order."""
    return archive._engine.runtime.map(lambda function: function(), functions)


def identity(archive: "Archive") -> tuple[object, ...]:
    """A key for the archive and its scope that is the same through every `open` of its URL."""
    return archive.settings.endpoint_url, archive.url, archive.scope_names


def open_destination(source: "Archive", url: FilePath, /, **settings: Any) -> "Archive":
    """Open a URL to copy into, with the source's settings but for `read_only` and those given."""
    inherited = source.settings.model_dump(exclude={"url"}) | {"read_only": False}
    return open(os.fspath(url), **inherited | settings)


def uncached(archive: "Archive") -> "Archive":
    """The same archive and connections without the cache, for reading many records once each.

    The records that are in use then stay cached, and Python's collector has less to go through.
    """
    return Archive(archive._engine.variant(cache=Cache(0)), archive._scope)


class Archive:
    """All that is stored at one URL, or in one scope of it. `s3store.open` makes one.

    Its collections are `conversations`, `artifacts`, `outputs`, `plans`, `runs`, `checkpoints`,
    `stores`, `memories` and `workspaces`. It is safe in threads and across `fork`, and pickles as
    its settings, which hold no secret.

    The methods that go through many records take `progress`: a function that is called with the
    number of records done and the number in all.

    >>> import s3store
    >>> with s3store.open("memory://") as archive:
    ...     _ = archive.runs.save(s3store.Run(id="r1", state="IN_PROGRESS"))
    ...     archive.stores.open("notes")["last run"] = "r1"
    ...     [run.id for run in archive.runs.list(state="IN_PROGRESS")]
    ['r1']
    """

    def __init__(self, engine: Engine, scope: names.Scope = names.ROOT) -> None:
        self._engine, self._scope = engine, scope
        self.artifacts = Artifacts(engine, scope)
        self.checkpoints = Checkpoints(engine, scope)
        self.conversations = Conversations(engine, scope)
        self.memories = Memories(engine, scope)
        self.outputs = Outputs(engine, scope)
        self.plans = Plans(engine, scope)
        self.runs = Runs(engine, scope)
        self.stores = Stores(engine, scope)
        self.workspaces = Workspaces(engine, scope)

    def __repr__(self) -> str:
        scope = f" scope={self.scope_names!r}" if self.scope_names else ""
        return f"<Archive {self.url}{scope}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._engine, self._scope)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def settings(self) -> Settings:
        """The settings with which the archive was opened."""
        return self._engine.settings

    @property
    def url(self) -> str:
        """Where the archive is. Its scopes have the same URL."""
        return str(self.settings.url)

    @property
    def scope_names(self) -> tuple[str, ...]:
        """The names of the scopes from the root down to this one; empty at the root."""
        return self._scope.names

    @cached_property
    def aio(self) -> "AsyncArchive":
        """The same collections, with `await`."""
        from s3store.aio import AsyncArchive  # asyncio is slow to import.

        return AsyncArchive(self)

    def scope(self, *names: Id) -> "Archive":
        """An archive under its own prefix, such as one tenant's or user's. Makes no request.

        Several names nest. A scope shares this archive's client and caches.

        >>> archive = open("memory://")
        >>> archive.scope("acme", "ann").stores.open("profile")["name"] = "Ann"
        >>> archive.scopes(), archive.scope("acme").scopes()
        (['acme'], ['ann'])
        """
        scope = self._scope
        for name in names:
            scope = scope.child(name)
        return Archive(self._engine, scope)

    def scopes(self, *, limit: int | None = None, on_damage: OnDamage = None) -> list[str]:
        """The names of the scopes directly inside this one that hold anything, sorted.

        Each name costs two requests, so `limit` stops at so many, which need not be those that
        sort first. A scope that has only damaged records raises `CorruptError`, or goes to
        `on_damage`.
        """
        return scopes.children(self._engine, self._scope, on_damage, limit)

    def readable(
        self,
        id: Id,
        *,
        kind: str | None = None,
        last: int | None = None,
        first: int | None = None,
        before: Id | None = None,
        after: Id | None = None,
        ids: Iterable[Id] | None = None,
        subgraphs: bool = False,
    ) -> list[ReadableMessage]:
        """The messages of a conversation or a checkpoint thread, whichever framework wrote them.

        They come oldest first. `after` and `before` are ids of messages, and keep only those
        between them; `first` or `last` keeps that many from that end. `ids` picks single messages.
        `subgraphs` adds what a LangGraph thread's subgraphs and subagents said among themselves.

        Raises `NotFoundError` if there is no such record, and `InvalidValueError` if both kinds
        have messages under the id and `kind` is not "conversation" or "thread".

        >>> archive = open("memory://")
        >>> call = {"type": "function_call", "call_id": "1", "name": "add", "arguments": "[2, 3]"}
        >>> result = {"type": "function_call_output", "call_id": "1", "output": "5"}
        >>> _ = archive.conversations.extend("c1", [call, result])
        >>> [(m.role, m.parts[0].name, m.text) for m in archive.readable("c1", last=1)]
        [('tool', 'add', '5')]
        """
        selection = _readable.Selection(last, first, before, after, ids)
        return _readable.read(self._engine, self._scope, id, kind, selection, subgraphs)

    def excerpt(
        self,
        id: Id,
        *,
        kind: str | None = None,
        count: int = 50,
        start: int | None = None,
        around: Id | None = None,
        subgraphs: bool = False,
    ) -> Excerpt:
        """Up to `count` of the messages that `readable` gives, with their place among all of them.

        They begin at the index `start`, or lie around the message whose id is `around`. With
        neither, or a `start` past the end, they are the last. `kind` and `subgraphs` are as in
        `readable`.

        >>> archive = open("memory://")
        >>> _ = archive.conversations.extend("c1", ["a", "b", "c", "d"])
        >>> messages, start, total = archive.excerpt("c1", count=2)
        >>> [message.text for message in messages], start, total
        (['c', 'd'], 2, 4)
        """
        place = self._engine, self._scope, id, kind
        return _readable.excerpt(*place, count, start, around, subgraphs)

    def follow(
        self,
        id: Id,
        *,
        kind: str | None = None,
        after: Id | None = None,
        timeout: float | None = None,
        subgraphs: bool = False,
    ) -> Iterator[ReadableMessage]:
        """The messages that `readable` gives, and then each new one, once, as it is stored.

        `after` starts behind the message with that id. It ends once `timeout` seconds have brought
        nothing new, and by default never. It waits for a record that does not exist yet, and
        through an outage, which is raised only if it lasts until the timeout. `kind` and
        `subgraphs` are as in `readable`.

        >>> archive = open("memory://")
        >>> _ = archive.conversations.append("c1", {"role": "user", "content": "Hello"})
        >>> [message.text for message in archive.follow("c1", timeout=0)]
        ['Hello']
        """
        options = kind, after, timeout, subgraphs
        return iter(_following.Follower(self._engine, self._scope, id, *options))

    # Upkeep is imported on first use: most processes never need it, and start-up time counts.

    @cached_property
    def retention(self) -> "Retention":
        """The stored policy, and holds."""
        from s3store.upkeep.retention import Retention

        return Retention(self._engine, self._scope)

    @cached_property
    def trash(self) -> "Trash":
        """What `gc` has expired or pruned, to list and restore until a later `gc` deletes it."""
        from s3store.upkeep.trash import Trash

        return Trash(self._engine, self._scope)

    def gc(
        self,
        dry_run: bool = False,
        shard: tuple[int, int] | str | None = None,
        min_age: timedelta | str = timedelta(hours=1),
        progress: Progress = None,
    ) -> GcReport:
        """Apply the stored policy and sweep up garbage, here and in every scope inside.

        What expires goes to the `trash`, and what has been there for its period is deleted.
        `shard=(3, 16)` does the fourth of 16 shares. Unused objects and unfinished uploads younger
        than `min_age` are left to their writers. `progress` gets the records done and in all.
        A failure does not stop the pass: see the report's `ok` and `failures`.

        >>> archive = open("memory://")
        >>> for step in range(3):
        ...     _ = archive.checkpoints.save("t1", step, {"step": step})
        >>> _ = archive.retention.set(keep_checkpoints=1)
        >>> [(item.id, item.reason) for item in archive.gc(dry_run=True).items]
        [('t1', '2 checkpoints before the last 1')]
        """
        from s3store.upkeep.gc import gc

        with one_call(self):
            return gc(self._engine, self._scope, dry_run, shard, min_age, progress)

    def erase(self, *, dry_run: bool = False, progress: Progress = None) -> EraseReport:
        """Delete everything here and in every scope inside, the trash too, except what is on hold.

        The report's `held` and `failures` name whatever stayed. It leaves a mark, by which no
        `copy` brings the records back and the next one removes them from a backup. If the whole
        archive was erased, that copy needs `allow_erase_all`. With `dry_run` it only reports.

        >>> ann = open("memory://").scope("ann")
        >>> _ = ann.conversations.append("c1", "Hello")
        >>> ann.erase().counts
        {'conversation': 1}
        """
        from s3store.upkeep.erase import erase

        with one_call(self):
            return erase(self._engine, self._scope, dry_run=dry_run, progress=progress)

    def search(
        self,
        query: str,
        *,
        since: Since = None,
        until: Since = None,
        kinds: str | Iterable[str] | None = None,
        limit: int = 20,
        cursor: str | None = None,
        fresh: bool = True,
        progress: Progress = None,
    ) -> Hits:
        """One page of the items that have all the query's words and quoted phrases, newest first.

        It looks through messages, runs and their calls, plans, outputs and artifacts, here and in
        every scope inside. Case and accents don't matter, and any text is a query. `since` and
        `until` bound the items' times, and `kinds` names records or items, such as `"artifact"`.

        It reads every record unless `index` has been run. Then `fresh=False` also skips what was
        written since, and the page's `as_of` says since when. `progress` gets the records read and
        in all. A record that cannot be read is named in the page's `damaged`. A page has up to
        `limit` hits; pass its `cursor` to get the next.

        >>> archive = open("memory://")
        >>> _ = archive.scope("ann").conversations.append("c1", "Müller: order #4711", id="m1")
        >>> [(hit.scope, hit.id, hit.item) for hit in archive.search('muller "order 4711"')]
        [(('ann',), 'c1', 'm1')]
        """
        from s3store.search.finder import Wanted, search

        wanted = Wanted.parse(query, since, until, kinds, limit, cursor, self._engine.client.now())
        with one_call(self):
            return search(self._engine, self._scope, wanted, fresh, progress)

    def index(
        self,
        *,
        shard: tuple[int, int] | str | None = None,
        rebuild: bool = False,
        progress: Progress = None,
    ) -> IndexReport:
        """Build or update the catalog for search and SQL, here and in every scope inside.

        It reads only the records that have changed, or with `rebuild` all of them. `shard=(3, 16)`
        does the fourth of 16 shares. A pass may be killed, or run beside others. A record that
        cannot be read does not stop it: see the report's `failures`. It needs the extra `search`.

        >>> archive = open("memory://")
        >>> _ = archive.conversations.append("c1", "Hello")
        >>> archive.index().counts, archive.index().unchanged
        ({'conversation': 1}, 1)
        """
        from s3store.catalog.indexing import index

        with one_call(self):
            return index(self._engine, self._scope, shard, rebuild, progress)

    def indexed_as_of(self) -> datetime | None:
        """The time before which a catalog has all of this scope's writes. It takes one trip.

        None means that there is no complete catalog, so that `search` and `sql` read every record.

        >>> archive = open("memory://")
        >>> archive.indexed_as_of() is None
        True
        """
        from s3store.catalog import reading

        return reading.read(self._engine, self._scope, lambda catalog: catalog.as_of)

    def sql(
        self,
        query: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        fresh: bool = True,
        progress: Progress = None,
        on_damage: OnDamage = None,
    ) -> SqlResult:
        """Run a query in DuckDB's SQL on the records here and in every scope inside.

        `show tables` and `describe runs` tell what there is. `parameters` fill in `?` or `$name`.
        With `fresh=False` it answers from the catalog alone, as of its last pass, and so also
        has the records that were deleted since. A bad query raises `InvalidValueError`. A damaged
        record raises `CorruptError`, or goes to `on_damage` and is left out. It writes nothing, and
        needs the extra `search`.

        >>> archive = open("memory://")
        >>> _ = archive.scope("ann").conversations.append("c1", {"role": "user", "content": "Hi"})
        >>> archive.sql("select scope, text from messages where role = ?", ["user"]).fetchall()
        [(['ann'], 'Hi')]
        """
        from s3store.catalog.sql import sql

        return sql(self._engine, self._scope, query, parameters, fresh, progress, on_damage)

    def check(self, read_data: bool = False, *, progress: Progress = None) -> Report:
        """Verify every head and reference; with `read_data`, every stored byte.

        Damage is not raised, but listed in the report's `failures`.

        >>> archive = open("memory://")
        >>> _ = archive.artifacts.put("c1", "notes.md", "# Notes")
        >>> archive.check(read_data=True).ok
        True
        """
        from s3store.upkeep.check import check

        with one_call(self):
            return check(self._engine, self._scope, read_data=read_data, progress=progress)

    def doctor(self) -> "DoctorReport":
        """Test whether the server and the bucket's settings are safe, in a scratch prefix."""
        from s3store.upkeep.doctor import doctor

        with one_call(self):
            return doctor(self._engine)

    def du(self) -> list[Usage]:
        """What is stored, by scope and collection. It costs a request per 1,000 objects.

        >>> archive = open("memory://")
        >>> _ = archive.scope("ann").conversations.append("c1", "Hello")
        >>> [(usage.scope, usage.collection, usage.records) for usage in archive.du()]
        [(('ann',), 'conversations', 1)]
        """
        from s3store.upkeep.du import du

        return du(self._engine, self._scope)

    def copy(
        self,
        /,
        destination: "Archive | HasArchive | FilePath",
        *,
        only: Iterable[tuple[str, Id]] | None = None,
        overwrite: bool = False,
        read_data: bool = False,
        allow_erase_all: bool = False,
        progress: Progress = None,
        **settings: Any,
    ) -> CopyReport:
        """Copy everything here into another archive: to back it up, restore it or move it.

        Run again, it copies what has changed and repairs what the destination has lost; with
        `read_data`, also what has wrong bytes there. It never brings back what was erased, and
        removes that from the destination. `only` names records of this scope, by kind and id.

        If an erasure would reach the whole archive at the destination, as after `erase --all`, the
        copy raises `ConflictError` and changes nothing, unless `allow_erase_all` is given.

        A record with work of its own at the destination is a failure in the report. `overwrite`
        replaces it, and puts that work in the destination's trash. A URL is opened with this
        archive's settings, except `read_only` and those given.

        >>> archive, backup = open("memory://"), open("memory://")
        >>> _ = archive.conversations.append("c1", "Hello")
        >>> archive.copy(backup).counts, archive.copy(backup).unchanged
        ({'conversation': 1}, 1)
        >>> _ = archive.conversations.replace("c1", ["Garbled"])
        >>> backup.copy(archive, only=[("conversation", "c1")], overwrite=True).counts
        {'conversation': 1}
        """
        from s3store.upkeep.copy import copy

        with ExitStack() as stack:
            if isinstance(destination, HasArchive):
                destination = destination.sync
            if not isinstance(destination, Archive):
                destination = stack.enter_context(open_destination(self, destination, **settings))
            elif settings:
                raise InvalidValueError(
                    f"copy has no option {min(settings)!r}, and an open archive takes no settings."
                )
            with one_call(self):
                return copy(
                    self._engine,
                    self._scope,
                    destination._engine,
                    destination._scope,
                    only=only,
                    overwrite=overwrite,
                    read_data=read_data,
                    allow_erase_all=allow_erase_all,
                    progress=progress,
                )

    def export(
        self,
        folder: FilePath,
        *,
        format: Literal["jsonl", "parquet"] = "jsonl",
        since: Since = None,
        history: bool = False,
        progress: Progress = None,
    ) -> Report:
        """Write tables for query engines into a new or empty folder, with a subfolder for each.

        The `format` is "jsonl" or "parquet".

        JSON Lines have the records as they are stored. Of a thread they have only the latest state
        and writes, and of a large value that a hold kept, the last ten versions. `history` adds all
        the others, whose size can grow quadratically.

        Parquet has the tables of `sql`, and needs the extra `search`. It can also go to an `s3://`
        prefix, which is opened with this archive's settings. `since` leaves out earlier rows.

        >>> import tempfile
        >>> archive = open("memory://")
        >>> _ = archive.conversations.append("c1", "Hello")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     archive.export(folder).counts
        {'conversations': 1, 'messages': 1}
        """
        if format not in ("jsonl", "parquet"):
            raise InvalidValueError(f"{format!r:.40} is not a format. Use jsonl or parquet.")
        if since is not None and format != "parquet":
            raise InvalidValueError("Only an export in the format parquet takes since.")
        if history and format != "jsonl":
            raise InvalidValueError("Only an export in the format jsonl takes history.")
        with one_call(self):
            if format == "parquet":
                from s3store.catalog import exporting

                return exporting.export(self._engine, self._scope, folder, since, progress)
            from s3store.upkeep.export import export

            return export(self._engine, self._scope, folder, history, progress)

    def exists(self) -> bool:
        """Whether anything was ever written at this URL, in any scope."""
        # A scope's folder, opened by its own URL, has no root key.
        folders = (kind.prefix(names.ROOT).partition("/")[0] + "/" for kind in kinds.every())
        places = (names.ROOT_KEY, *dict.fromkeys(folders), names.ROOT.children)
        return any(next(self._engine.client.objects(place, limit=1), None) for place in places)

    def stats(self) -> Stats:
        """Requests, bytes, retries and conflicts since `open`, over all scopes."""
        return self._engine.client.counters.snapshot()

    def close(self) -> None:
        """Finish deleting replaced objects, and drop idle connections.

        A write is durable when it returns, so none is lost if this is never called.
        """
        self._engine.runtime.drain()
        self._engine.client.close()


@runtime_checkable
class HasArchive(Protocol):
    """`archive.aio`, described without importing asyncio."""

    @property
    def sync(self) -> Archive: ...
    @property
    def scope_names(self) -> tuple[str, ...]: ...


ArchiveLike = Archive | HasArchive | str | os.PathLike[str] | None
"""An archive, its `aio`, a URL or a folder, or None for the URL in the settings."""


def as_archive(archive: ArchiveLike) -> Archive:
    """Return the archive itself, or open the one at a URL.

    None opens the one in the settings. Only a URL or None opens a new archive.
    """
    if isinstance(archive, HasArchive):
        archive = archive.sync
    return archive if isinstance(archive, Archive) else open(archive)
