"""The records that a catalog is derived from: listing them, and opening one as its slices."""

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar, cast

from s3store import names
from s3store.buckets.base import Listed
from s3store.catalog.ledger import ABSENT, Entry
from s3store.collections import kinds
from s3store.collections.kinds import Kind, ListedObjects, ListedRecord, ObjectKind, PinnedJournal
from s3store.collections.tables import Slice, digest
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.recency import clock_tick, version_of
from s3store.journal.view import View
from s3store.names import Address, Scope
from s3store.runtime import WORKERS
from s3store.upkeep import inventory
from s3store.upkeep.shards import WHOLE, Shard

K = TypeVar("K")
T = TypeVar("T")
Record = ListedRecord[Kind]

_BYTES_AHEAD = 16 * 2**20


class Opened(NamedTuple):
    """A record as of one moment. Its slices can be read only within the call of `read`."""

    scope_names: tuple[str, ...]
    kind: Kind
    id: str
    slices: Sequence[Slice]
    view: View | None = None
    """Its head, if it is a journal."""


def listed(engine: Engine, scope: Scope, shard: Shard = WHOLE) -> inventory.Inventory:
    """List the shard's records of the kinds that have tables, and the scope's catalogs."""

    def wanted(key: str, address: Address | None) -> bool:
        if address is None:
            return False
        kind = kinds.of(address)
        return bool(kind.table_names) and shard.owns(kind.key(address))

    return inventory.take(engine, scope, wanted)


def sources(found: inventory.Inventory, catalog: Address) -> dict[str, Record]:
    """The live records in a listing, by their keys in this catalog."""
    live = (record for record in found.records.values() if record.live)
    return {key_of(record.address, catalog): record for record in live}


def key_of(record: Address, catalog: Address) -> str:
    """The key of a record's entry in a catalog."""
    return catalog.relative(kinds.of(record).key(record))


def address_of(key: str, catalog: Address) -> Address:
    """The record that a key in a catalog stands for."""
    *folders, kind, slug = key.split("/")
    scopes = folders[: len(folders) // 2 * 2]  # The key of a journal also has `heads`.
    return Address(Scope(catalog.absolute("".join(f"{name}/" for name in scopes))), kind, slug)


def version(entry: Listed | None) -> str:
    """A digest of a listed object's name and version, which changes with each write."""
    return digest(entry and entry.key.rpartition("/")[2], version_of(entry))


def changed(
    found: Mapping[str, Record], entries: Mapping[str, Entry], parts: Container[str]
) -> list[str]:
    """The keys of the listed records that these parts lack, in whole or in part."""
    versions = ((key, version(record.head)) for key, record in found.items())
    return [key for key, now in versions if not entries.get(key, ABSENT).is_current(now, parts)]


def stream(
    engine: Engine, function: Callable[[K], T], keys: Iterable[K], sizes: Iterable[int]
) -> Iterator[T]:
    """Like `Runtime.stream`, for records of these stored sizes.

    It runs fewer large ones at once.
    """
    started: deque[tuple[Callable[[], T], int]] = deque()
    for key, size in zip(keys, sizes, strict=True):
        started.append((engine.runtime.start(partial(function, key)), size))
        while len(started) >= WORKERS or (
            len(started) > 1 and sum(size for _, size in started) > _BYTES_AHEAD
        ):
            yield started.popleft()[0]()
    while started:
        yield started.popleft()[0]()


def wait_out_ticks(engine: Engine, some: Iterable[Record]) -> None:
    """Wait until any further write to these records would give them other versions.

    A folder lists no ETags, and two writes within one tick of its clock may look alike. Whatever is
    read after that tick has the later of them.
    """
    if times := [record.head.modified for record in some if record.head and not record.etag]:
        tick = clock_tick(times)
        engine.runtime.sleep(min(max(max(times) + tick - engine.client.now(), 0), tick))


def read(
    engine: Engine,
    record: Record | Address,
    function: Callable[[Opened], T],
    known: Iterable[str] = (),
    only: Collection[str] | None = None,
) -> T | None:
    """Call the function on the record as it is now. None if there is no such record.

    The function runs again if a commit deletes an object that it needs. `known` are names of
    scopes, for a record whose writer did not know them. `only` names the slices that are wanted.
    """
    address = record if isinstance(record, Address) else record.address
    kind = kinds.of(address)

    def run(
        recorded: Sequence[str], id: str, slices: Iterable[Slice], view: View | None = None
    ) -> T:
        by_slug = {names.slug(name): name for name in (*known, *recorded)}
        path = tuple(by_slug.get(slug, slug) for slug in address.scope.slugs)
        if only is not None:
            # Stop at the last of them, since listing a workspace's slices reads its whole tree.
            slices = islice((slice for slice in slices if slice.name in only), len(only))
        return function(Opened(path, kind, id, list(slices), view))

    if isinstance(kind, ObjectKind):
        found = kind.find(engine, address) if isinstance(record, Address) else record
        slices_of = partial(kind.slices, engine)
        return kind.current(engine, cast(ListedObjects, found), lambda now: run(*slices_of(now)))

    def reader(view: View) -> T | None:
        if not view.facts:
            return None
        slices = kinds.of_journal(address).slices(PinnedJournal(engine, view))
        return run(view.head.scope, view.id, slices, view)

    return Journal(engine, address).read(reader)
