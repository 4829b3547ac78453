"""Finding the names of scopes.

A hashed name is kept only inside the scope's own records, so making a scope costs no request, and
erasing one leaves no name behind.
"""

from s3store import names
from s3store.collections import kinds
from s3store.collections._pages import OnDamage, every
from s3store.errors import CorruptError
from s3store.journal.engine import Engine
from s3store.journal.listing import Found


def children(engine: Engine, scope: names.Scope, on_damage: OnDamage = None) -> list[str]:
    """The names of the scopes directly inside this one that hold anything, sorted."""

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

    found = engine.runtime.stream(name_of, engine.client.folders(scope.children))
    return sorted(every((Found(name, None) for name in found if name), on_damage))
