"""The world of the upkeep tests, with ways to look into its catalogs."""

import re
from contextlib import suppress

import pytest
import zstandard

from s3store.catalog import ledger, reading
from s3store.catalog.kind import address
from s3store.journal.journal import Journal
from s3store.names import owner
from s3store.search import terms, words
from tests.upkeep.conftest import World, fill, noise  # noqa: F401


class CatalogWorld(World):
    def rows(self, table, *columns, scope=(), fresh=False, archive=None):
        """Some columns of a table, sorted, as a new client reads them."""
        archive = (archive or self.open()).scope(*scope)

        def job(catalog):
            return [row for piece in catalog.table(table, columns) for row in piece.to_pylist()]

        found = reading.read(archive._engine, archive._scope, job, fresh=fresh)
        return sorted(
            (tuple(row.values()) if columns[1:] else row[columns[0]] for row in found), key=repr
        )

    def texts(self, **options):
        return self.rows("messages", "text", **options)

    def catalog(self, *scope, fresh=True):
        archive = self.open().scope(*scope)
        return reading.read(archive._engine, archive._scope, lambda found: found, fresh=fresh)

    def parts(self):
        """The descriptions of the root catalog's parts."""
        return list(
            Journal(self.open()._engine, address(self.archive._scope)).read(ledger.parts).values()
        )

    def say(self, id, *texts, scope=()):
        chats = self.archive.scope(*scope).conversations
        return chats.extend(id, [{"role": "user", "content": text} for text in texts])

    def catalogs_holding(self, word):
        """The catalogs' objects that have the word: in a key, in any frame, or as a hashed term."""
        found, objects = set(), self.objects("/catalogs/")
        for key, body in objects.items():
            pieces = [key.encode(), body]
            for start in re.finditer(re.escape(zstandard.FRAME_HEADER), body):
                with suppress(zstandard.ZstdError):
                    frame = zstandard.ZstdDecompressor().decompressobj()
                    pieces.append(frame.decompress(body[start.start() :]))
            if any(word.encode() in piece for piece in pieces):
                found.add(key)
        for head in (key for key in objects if "heads/catalogs/" in key):
            journal = Journal(self.open()._engine, owner(head))
            for part in journal.read(
                lambda view: ledger.parts(view) if view.exists else {}
            ).values():
                body = objects[key := journal.address.absolute(part.name)][part.terms :]
                index = terms.Index(
                    key, part.guide, lambda start, stop, body=body: body[start:stop]
                )
                if all(map(index.look_up, words.terms(words.fold(word)))):
                    found.add(key)
        return sorted(found)


@pytest.fixture
def world():
    pytest.importorskip("pyarrow")
    return CatalogWorld()


@pytest.fixture
def small_parts(monkeypatch):
    """Parts that a few dozen messages fill."""
    monkeypatch.setattr("s3store.catalog.merging.PART_WEIGHT", 40_000)
    monkeypatch.setattr("s3store.catalog.merging._SMALLEST", 1000)
