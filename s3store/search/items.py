"""What search takes from an item: its time, its kind, and the tags that filters look up.

A pass and a search both use these functions, so that they agree.
"""

import re
from collections.abc import Iterable, Iterator

from s3store.collections import kinds
from s3store.collections.kinds import Kind
from s3store.collections.tables import OUTPUTS, TABLES, Item
from s3store.errors import InvalidValueError
from s3store.names import Address, Scope

Described = tuple[int, Iterable[str], Iterable[bytes]]
"""An item's time, the pieces of its text, and its tags."""


def micros(seconds: float) -> int:
    """A time as the index and cursors hold it."""
    return round(seconds * 1e6)


def kind_of(record: Kind, item: Item) -> str:
    """What a hit calls the item, such as `message`. For a record's own row, the record's kind."""
    return item.table.removesuffix("s") if item.id else record.name


def may_have(record: Kind, wanted: frozenset[str]) -> bool:
    """Whether a record could give a hit of these kinds. Any record may own outputs."""
    only_records = {kind.name for kind in kinds.every()} - {OUTPUTS.removesuffix("s")}
    return record.name in wanted or not wanted <= only_records


def parse_kinds(typed: str | Iterable[str]) -> frozenset[str]:
    """The kinds of record and of item that a user has named. `Tool calls` is `tool_call`."""
    records = [kind for kind in kinds.every() if kind.table_names]
    known = {name: name.removesuffix("s") for name in TABLES}
    known |= {name: kind.name for kind in records for name in (kind.folder, f"{kind.name}s")}
    known |= {name: name for name in known.values()}

    def parse(name: object) -> str:
        if (plain := re.sub(r"[\s-]+", "_", str(name).strip().lower())) not in known:
            choices = ", ".join(sorted({*known.values()}))
            raise InvalidValueError(f"{name!r:.40} is not a kind. Use one of {choices}.")
        return known[plain]

    is_many = isinstance(typed, Iterable) and not isinstance(typed, str)
    return frozenset(map(parse, typed if is_many else [typed]))


def scope_tag(scope: Scope) -> bytes:
    """The term of every item in the scope or in one inside it. No text gives a tag."""
    return b"scope " + scope.prefix.encode()


def kind_tag(name: str) -> bytes:
    """The term of every item that is of this kind, or whose record is."""
    return b"kind " + name.encode()


def described(address: Address, items: Iterable[Item]) -> Iterator[Described]:
    """What the index is told of each of a record's items."""
    kind = kinds.of(address)
    shared = [kind_tag(kind.name), *(scope_tag(s) for s in address.scope.upwards() if s.prefix)]
    for item in items:
        yield micros(item.time), item.texts(), [*shared, kind_tag(kind_of(kind, item))]
