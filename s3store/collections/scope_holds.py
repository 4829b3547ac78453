"""The record that says that a scope is on hold.

It lies inside the scope, and is itself on hold for as long as the scope is. So `erase` spares it,
and `copy` carries both the hold and its release. `upkeep.holds` places and lifts these holds.
"""

from collections.abc import Sequence

from s3store.buckets.base import Listed
from s3store.collections import kinds
from s3store.errors import HeldError
from s3store.journal.engine import Engine
from s3store.journal.forms import Fields, Time
from s3store.journal.head import Hold
from s3store.journal.journal import Journal
from s3store.journal.listing import denial_excused_if_absent
from s3store.names import Address, Scope


class _Facts(Fields):
    created: Time


@kinds.register
class ScopeHoldKind(kinds.JournalKind):
    """The hold of one scope, which has no content."""

    folder, name = "holds", "scope"
    noun, plural = "scope hold", "scope holds"
    facts = _Facts

    def scope_names(self, engine: Engine, address: Address, entry: Listed) -> Sequence[str] | None:
        """A hold that has been released does not make its scope show in a listing."""
        return super().scope_names(engine, address, entry) if read(engine, address.scope) else None


def hold_address(scope: Scope) -> Address:
    """Where the scope's hold lives."""
    return scope.address(ScopeHoldKind.folder, "scope")


def read(engine: Engine, scope: Scope) -> Hold | None:
    """The hold on this very scope, if there is one."""
    with denial_excused_if_absent(engine, address := hold_address(scope)):
        return Journal(engine, address).read(lambda view: view.head.hold)
    return None


def around(engine: Engine, scope: Scope) -> dict[Scope, Hold]:
    """The holds on the scope and on those around it, the nearest first, in one trip.

    The root is in no scope, so this takes no request there.
    """
    scopes = [*scope.upwards()] if scope.prefix else []
    holds = engine.runtime.map(lambda scope: read(engine, scope), scopes)
    return {scope: hold for scope, hold in zip(scopes, holds, strict=True) if hold}


def check_not_held(engine: Engine, scope: Scope) -> None:
    """Raise `HeldError` if the scope is on hold, for records that can have no hold of their own."""
    for held in around(engine, scope):
        name = "/".join(held.names)
        raise HeldError(f"The scope {name!r} is on hold. Release the hold to delete from it.")
