"""Finding the names of scopes.

A hashed name is kept only inside the scope's own records, so making a scope costs no request, and
erasing one leaves no name behind.
"""

from itertools import islice

from s3store import names
from s3store.collections import kinds
from s3store.collections._base import check_count
from s3store.collections._pages import OnDamage, sound
from s3store.errors import CorruptError
from s3store.journal.engine import Engine
from s3store.runtime import WORKERS


def children(
    engine: Engine, scope: names.Scope, on_damage: OnDamage = None, limit: int | None = None
) -> list[str]:
    """Do the work of `Archive.scopes`."""
    check_count("limit", limit, 1)

    def name_of(folder: str) -> str | CorruptError | None:
        slug = folder.removeprefix(scope.children).removesuffix("/")
        damage = None
        for entry in engine.client.objects(folder, limit=100):
            if (address := kinds.locate(entry.key)) is None:
                continue
            try:
                path = kinds.of(address).scope_names(engine, address, entry)
            except CorruptError as error:
                damage = error
                continue
            if path is not None:
                # A writer that opened this folder by its own URL did not know the name.
                return next((name for name in path if names.slug(name) == slug), slug)
        return damage

    folders, ahead = engine.client.folders(scope.children), min(limit or WORKERS, WORKERS)
    found = filter(None, engine.runtime.stream(name_of, folders, ahead))
    return sorted(sound(islice(found, limit), on_damage))
