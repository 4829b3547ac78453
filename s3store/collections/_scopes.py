"""Finding the names of scopes.

A hashed name is kept only inside the scope's own heads and outputs, so making a scope costs no
request, and erasing one leaves no name behind.
"""

from contextlib import suppress
from functools import partial

from s3store import names
from s3store.buckets.base import Listed, Missing
from s3store.collections._text import Text
from s3store.errors import CorruptError
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE
from s3store.journal.journal import Journal


def children(engine: Engine, scope: names.Scope) -> list[str]:
    """The names of the scopes directly inside this one that hold anything, sorted."""

    def name_of(folder: str) -> str | None:
        slug = folder.removeprefix(scope.children).removesuffix("/")
        damage = None
        for entry in engine.client.objects(folder, limit=100):
            try:
                path = _path(engine, entry)
            except CorruptError as error:
                damage = error
                continue
            if path is not None:
                # A writer that opened this folder by its own URL did not know the name.
                return next((name for name in path if names.slug(name) == slug), slug)
        if damage:
            raise damage
        return None

    return sorted(
        filter(None, engine.runtime.stream(name_of, engine.client.folders(scope.children)))
    )


def _path(engine: Engine, entry: Listed) -> tuple[str, ...] | None:
    """The scope names that a live head or an output records; None for any other object."""
    address = names.owner(entry.key)
    if address and entry.key == address.head and entry.size != TOMBSTONE_SIZE:
        return Journal(engine, address).read(lambda v: v.head.scope if v.facts else None)
    if (output := names.parse_output_key(entry.key)) and not output.tombstone:
        with suppress(Missing):
            return Text(entry.key, entry.size, partial(engine.client.read, entry.key)).scope
    return None
