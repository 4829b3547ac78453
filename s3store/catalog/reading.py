"""Reading the catalog that spans a scope, together with what has changed since its last pass.

It writes nothing, and needs the extra only for `Catalog.table`. With no catalog, or a damaged one,
the records that it should have had count as changed, so an answer is only slower.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from s3store import names
from s3store.cache import cached_property
from s3store.catalog import kind, ledger, records
from s3store.catalog.ledger import ABSENT, Entry
from s3store.catalog.records import Opened, Record
from s3store.catalog.storage import log
from s3store.collections._pages import OnDamage
from s3store.collections.files import Progress
from s3store.collections.tables import Slice
from s3store.errors import AccessDeniedError, ConfigError, CorruptError, UnavailableError
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import MissingKeys, Stale, View
from s3store.names import Address, Scope
from s3store.units import moment
from s3store.upkeep import inventory

if TYPE_CHECKING:
    import pyarrow as pa

    from s3store.catalog.scanning import Scan

T = TypeVar("T")


class PartReader(NamedTuple):
    """One part, with the means to fetch its bytes."""

    key: str
    part: ledger.Part
    read: Callable[[int, int], bytes]

    @property
    def guide(self) -> Any:
        """What `search.terms` needs to know of the part's index."""
        return self.part.guide

    def read_terms(self, start: int, stop: int) -> bytes:
        """Fetch some bytes of the part's index, counting from the index's start."""
        return self.read(self.part.terms + start, self.part.terms + stop)


def read(
    engine: Engine,
    scope: Scope,
    reader: Callable[["Catalog"], T],
    *,
    fresh: bool = True,
    progress: Progress = None,
    on_damage: OnDamage = None,
) -> T:
    """Apply `reader` to the catalog that spans the scope. Finding that takes one trip.

    The reader runs again if a merge has removed a part that it needs, and again without any part
    that is damaged. So it must let `Missing` and `CorruptError` through, and finish its reading
    before it returns. `progress` and `on_damage` concern the changed records that `Catalog.table`
    reads.
    """
    missing_keys, damaged = MissingKeys(), set[str]()
    listing = cache(partial(records.listed, engine, scope))
    with engine.runtime.call():
        for _ in engine.runtime.attempts(engine.settings.conflict_timeout):
            view = _best(engine, scope, damaged)
            try:
                with suppress(Stale), missing_keys.judged():
                    source = _Source(engine, scope, listing, progress, on_damage)
                    return reader(Catalog(source, view, damaged, fresh))
            except CorruptError as damage:
                if not view or names.owner(damage.key) != view.address or damage.key in damaged:
                    raise
                _warn(damage)
                parts = (view.address.absolute(part.name) for part in ledger.parts(view).values())
                damaged.add(damage.key if damage.key in parts else view.address.head)
    raise UnavailableError("The catalog changes faster than it can be read.")


class _Source(NamedTuple):
    """What stays the same from one attempt of `read` to the next."""

    engine: Engine
    scope: Scope
    listing: Callable[[], inventory.Inventory]
    progress: Progress
    on_damage: OnDamage


class _Comparison(NamedTuple):
    """How the scope's records differ from the catalog. `Catalog` describes the first two."""

    changed: list[Record]
    gone: list[Entry]
    entries: dict[str, Entry]
    """The catalog's entries for the scope, by key."""


class Catalog:
    """A scope's share of a catalog as of one commit. It is empty if there is no catalog."""

    def __init__(self, source: _Source, view: View | None, damaged: set[str], fresh: bool) -> None:
        self.engine, self.scope, self._listing, self.progress, self.on_damage = source
        self._view = view
        self.address: Address = view.address if view else kind.address(self.scope)
        self.prefix = self.address.relative(self.scope.prefix)
        """What the keys of the scope's records start with, in this catalog."""
        self.exists = view is not None
        every = ledger.parts(view) if view else {}
        self._sound_parts = {
            id: part
            for id, part in every.items()
            if self.address.absolute(part.name) not in damaged
        }
        time = ledger.as_of(view) if view and len(self._sound_parts) == len(every) else None
        self.as_of: datetime | None = None if time is None else moment(time)
        """The catalog has every write from before this time. None if it may lack any."""
        self.fresh = fresh or time is None
        """Whether `changed` and `table` take in the writes since. They must if `as_of` is None."""

    @cached_property
    def parts(self) -> dict[str, PartReader]:
        """The parts that may have records of the scope, by id. They may have other scopes' too."""
        found, length = {}, len(self.prefix)
        for id, part in self._sound_parts.items():
            if part.first[:length] <= self.prefix <= part.last[:length]:
                key = self.address.absolute(part.name)
                found[id] = PartReader(key, part, partial(self.engine.client.read, key))
        return found

    @property
    def changed(self) -> list[Record]:
        """The scope's records that the parts lack, in whole or in part. It lists the scope."""
        return self._comparison.changed

    @property
    def gone(self) -> list[Entry]:
        """The entries of the scope's records that the parts have, though they were deleted."""
        return self._comparison.gone

    def entry(self, record: Record) -> Entry:
        """What the catalog has of one of the `changed` records."""
        return self._comparison.entries.get(records.key_of(record.address, self.address), ABSENT)

    def unseen(self, record: Record, opened: Opened) -> list[Slice]:
        """The slices of one of the `changed` records that the parts lack."""
        entry = self.entry(record)
        return [slice for slice in opened.slices if not entry.has(slice, self._sound_parts)]

    def table(self, name: str, columns: Sequence[str] | None = None) -> Iterator["pa.Table"]:
        """The scope's rows of a typed table, in pieces. Only these columns are fetched."""
        return self._scan.table(name, columns)

    @cached_property
    def _scan(self) -> "Scan":
        from s3store.catalog.scanning import Scan  # It needs the extra.

        return Scan(self)

    @cached_property
    def _comparison(self) -> _Comparison:
        if not self.fresh:
            return _Comparison([], [], {})
        view = self._view
        reading = self.engine.runtime.start(
            lambda: ledger.entries(view, self.prefix) if view else {}
        )
        sources, entries = records.sources(self._listing(), self.address), reading()
        changed = [sources[key] for key in records.changed(sources, entries, self._sound_parts)]
        gone = [entry for key, entry in entries.items() if key not in sources]
        return _Comparison(changed, gone, entries)


def _best(engine: Engine, scope: Scope, damaged: set[str]) -> View | None:
    """Of the catalogs that span the scope, the one that is most up to date."""

    def usable(view: View) -> View | None:
        if not ledger.is_usable(view):
            return None
        ledger.parts(view)  # This raises if a description is damaged.
        return view

    def fetch(address: Address) -> View | None:
        try:
            return Journal(engine, address).read(usable)
        except CorruptError as damage:
            _warn(damage)
        except (AccessDeniedError, ConfigError) as error:
            # A tenant may not be allowed to read the scopes around its own. If the fault is wider
            # than that, the listing of the records will raise it.
            log.debug("A catalog cannot be read: %s", error)
        return None

    places = [address for address in kind.around(scope) if address.head not in damaged]
    views = filter(None, engine.runtime.map(fetch, places))
    return max(views, key=lambda view: ledger.as_of(view) or 0.0, default=None)


def _warn(damage: CorruptError) -> None:
    log.warning("%s Records are read in its place. Run `s3store index --rebuild`.", damage)
