"""Catalogs as a kind of record, so that they are swept, checked and measured like any other."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from s3store.buckets.base import Listed, Missing
from s3store.collections import kinds
from s3store.journal.engine import Engine
from s3store.journal.forms import Array, Count, Fields, Many, Time
from s3store.journal.view import View
from s3store.names import Address, Scope


class StoredPart(Fields):
    """The stored form of a `ledger.Part`."""

    name: str
    size: Count
    sha256: str
    tables: dict[str, Array[tuple[Count, Count, Count, Count]]]
    terms: Count
    guide: Any
    slices: Count
    weight: Count
    first: str
    last: str
    dead: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    dirty: Count
    version: str


class Facts(Fields):
    """What a catalog's head says besides its sections. `docs/format.md` describes each."""

    series: str
    layout: str
    passes: Many[Array[tuple[Count, Count, Time]]]
    lost: Count
    parts: dict[str, StoredPart]
    """A section could be sealed, and would then cost every search another trip."""
    fences: Many[Array[tuple[Count, str, Count, Count]]]


@kinds.register
class CatalogKind(kinds.JournalKind):
    """Catalogs, as upkeep sees them."""

    folder, name = "catalogs", "catalog"
    derived = True
    facts = Facts

    def verify(self, view: View) -> None:
        """Decode every row, as a pass would."""
        from s3store.catalog import ledger  # Only upkeep needs it, and start-up time counts.

        with suppress(Missing):  # The check of any journal tells whether a lost segment is damage.
            if view.exists:
                ledger.parts(view)
                ledger.entries(view)

    def scope_names(self, engine: Engine, address: Address, entry: Listed) -> Sequence[str] | None:
        """None, because a scope that has only a catalog holds nothing."""
        return None


def address(scope: Scope) -> Address:
    """Where the scope's catalog is, if it has one. Its head does not record the scope's name."""
    return Scope(scope.prefix).address(CatalogKind.folder, "catalog")


def around(scope: Scope) -> list[Address]:
    """Where the catalogs that span this scope would be: its own, and then outwards."""
    return [address(scope), *(around(scope.parent) if scope.parent else ())]
