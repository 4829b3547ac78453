"""What search takes from an item: its time, its text, and the tags that filters look up.

A pass and a search both use these functions, so that they agree.
"""

from collections.abc import Iterable, Iterator
from typing import Protocol

from s3store.collections import kinds
from s3store.names import Address, Scope


class Item(Protocol):
    @property
    def table(self) -> str: ...
    @property
    def time(self) -> float: ...
    def texts(self) -> Iterable[str]: ...


def micros(seconds: float) -> int:
    """A time as the index and cursors hold it."""
    return round(seconds * 1e6)


def text_of(item: Item) -> str:
    """All that is searched of the item."""
    return "\n".join(item.texts())


def scope_tag(scope: Scope) -> bytes:
    """The term of every item in the scope or in one inside it. No text gives a tag."""
    return b"scope " + scope.prefix.encode()


def kind_tag(name: str) -> bytes:
    """The term of every item that is of this kind, or whose record is."""
    return b"kind " + name.encode()


def described(address: Address, items: Iterable[Item]) -> Iterator[tuple[int, str, list[bytes]]]:
    """The time, the text and the tags of each of a record's items."""
    shared, scope = [kind_tag(kinds.of(address).name)], address.scope
    while scope.parent:
        shared.append(scope_tag(scope))
        scope = scope.parent
    for item in items:
        yield micros(item.time), text_of(item), [*shared, kind_tag(item.table.removesuffix("s"))]
