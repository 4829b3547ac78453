"""One catalog in the bucket, for those who change it. It needs no extra."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from s3store import names
from s3store.buckets.base import Listed, Missing
from s3store.catalog import ledger, records
from s3store.catalog.ledger import ABSENT, Edit, Entry, Part, Replaced
from s3store.errors import CorruptError
from s3store.journal import damaged, sweep
from s3store.journal.draft import Draft, Upload
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.upkeep import inventory
from s3store.upkeep.shards import Shard

T = TypeVar("T")

Uploader = Callable[[Edit], Part]
"""Uploads a part for the commit in which it is called, and gives the part with its name."""

_ATTEMPTS = 10

log = logging.getLogger("s3store.catalog")
"""The command line prints its warnings, since each calls for another `index`."""


class Survey(NamedTuple):
    """How a catalog differs from the records of one shard of a scope."""

    seq: int
    """The catalog's commit that was compared."""
    began: float
    """When the listing of the records began."""
    parts: dict[str, Part]
    records: dict[str, records.Record]
    changed: dict[str, Entry]
    """The entries of the records that are new, changed or gone."""


class Storage:
    """A catalog's journal and blobs. Use it within `attempt`."""

    def __init__(self, engine: Engine, address: names.Address) -> None:
        self.engine, self.address = engine, address
        self._journal, self._client = Journal(engine, address), engine.client
        self._series = ""
        self.seq = 0
        """The number of the latest commit that this object has seen."""

    def attempt(self, function: Callable[[], object], *, create: bool) -> None:
        """Call the function if there is a catalog, and again if the catalog is replaced meanwhile.

        A catalog that is damaged, or of another layout, is emptied first.
        """
        for _ in range(_ATTEMPTS):
            try:
                if self._open(create):
                    function()
                return
            except Replaced:
                pass
            except CorruptError as damage:
                if names.owner(damage.key) != self.address:
                    raise
                log.warning("The catalog was damaged, and is begun afresh. %s", damage)
                self.clear()
        raise Replaced("Other jobs kept erasing the catalog. Run this one again.")

    def survey(self, scope: names.Scope, shard: Shard) -> Survey:
        """Compare the catalog with a shard of a scope. Parts that are damaged are dropped."""
        address, prefix = self.address, self.address.relative(scope.prefix)
        # The entries come first, or a record that is new could be taken for one that is gone.
        parts, entries = self.read(
            lambda v: (ledger.parts(v), ledger.entries(v, prefix)), cached=True
        )
        seq, began = self.seq, self._client.now()
        found = records.listed(self.engine, scope, shard)
        if own := found.derived.get(address):
            self._verify(parts, own.objects)
        sources = records.sources(found, address)
        records.wait_out_ticks(self.engine, sources.values())
        gone = [key for key in entries if key not in sources and shard.owns(address.absolute(key))]
        changed = [*records.changed(sources, entries, parts), *gone]
        return Survey(
            seq, began, parts, sources, {key: entries.get(key, ABSENT) for key in changed}
        )

    def new_id(self) -> str:
        """An id for a part. It is short, because every slice's entry has it."""
        return self.engine.runtime.token()[:12]

    def clear(self) -> None:
        """Begin afresh with an empty catalog, whatever state this one is in."""
        series = self.engine.runtime.token()
        self._replace(lambda draft: ledger.begin(draft, series))

    def delete(self) -> None:
        """Delete the catalog, whatever state it is in."""
        self._replace(Draft.delete)

    def read(self, reader: Callable[[View], T], *, cached: bool = False) -> T:
        """Apply `reader` to the present head, or to the last that this process has seen."""

        def checked(view: View) -> T:
            ledger.check_series(view, self._series)
            self.seq = view.head.seq
            return reader(view)

        known = self.engine.cache.get(self.address.head) if cached else None
        return self._journal.read(checked, listed_etag=(known and known.etag) or "")

    def edit(self, change: Callable[[Edit], T]) -> T:
        """Commit a change."""

        def editing(draft: Draft) -> T:
            with Edit(draft, self._series) as edit:
                return change(edit)

        return self._journal.commit(editing)

    def uploader(self, part: Part, data: bytes) -> Uploader:
        """A function that uploads these bytes as a part, when a commit calls it."""
        versions: dict[str, str] = {}

        def write(key: str) -> None:
            # One request, since no sweep would see a multipart upload that was cut off.
            self._client.put(key, data)
            versions[key] = records.version(next(self._client.objects(key, limit=1), None))

        def attach(edit: Edit) -> Part:
            [name] = edit.draft.attach([Upload(self.address.object_stem("part"), write)])
            return replace(part, name=name, version=versions[self.address.absolute(name)])

        return attach

    def download(self, id: str, part: Part) -> bytes | None:
        """A part's bytes.

        If it is gone or damaged, this drops it from the catalog and gives None.
        """
        with suppress(Missing):
            data = self._client.read(self.address.absolute(part.name), 0, part.size + 1)
            if hashlib.sha256(data).hexdigest() == part.sha256:
                return data

        def drop(edit: Edit) -> bool:
            # A dropped object is never referenced again, so this is damage (invariant 6).
            if is_damaged := id in edit.parts:
                edit.lose([id])
            return is_damaged

        if self.edit(drop):
            log.warning("A part of the catalog was damaged. Its records will be indexed again.")
        return None

    def _verify(self, parts: dict[str, Part], listed: list[Listed]) -> None:
        """Download and verify the parts whose listed version is not the one last found sound."""
        versions = {self.address.relative(entry.key): records.version(entry) for entry in listed}
        doubtful = [id for id, part in parts.items() if versions.get(part.name) != part.version]
        sound = [id for id in doubtful if self.download(id, parts[id])]

        def note(edit: Edit) -> None:
            for id in edit.parts.keys() & sound:
                part = edit.parts[id]
                edit.parts[id] = replace(part, version=versions.get(part.name, ""))

        if sound:
            self.edit(note)

    def objects(self) -> list[Listed]:
        """List the catalog's segments and parts, whether they are in use or not."""
        self.engine.runtime.drain()
        return list(self._client.objects(self.address.object_stem("")))

    def sweep(self) -> sweep.Sweep:
        """Purge the entries that were replaced, and delete all unused objects, of any age."""
        return sweep.sweep(self._journal, self.objects(), min_age=0)

    def _open(self, create: bool) -> bool:
        """Read the catalog's series, the id that it got when it was begun.

        False if there is none.
        """

        def change(draft: Draft) -> View:
            if (create or draft.exists) and not ledger.is_usable(draft):
                ledger.begin(draft, series)
            return draft

        view, series = self._journal.read(lambda view: view), self.engine.runtime.token()
        if (create or view.exists) and not ledger.is_usable(view):
            inventory.require_archive(self.engine)
            view = self._journal.commit(change)
        self._series = view.facts.get("series", "")
        return view.exists

    def _replace(self, change: Callable[[Draft], object]) -> None:
        """Commit a change that needs nothing of the present head, which may be damaged."""
        if etag := damaged.etag_if_damaged(self.engine, self.address):
            damaged.abandon(self.engine, self.address, etag)
        self._journal.commit(change)
