"""Who may write to a leased journal (invariant 8)."""

import os
from collections.abc import Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType

from s3store.errors import LeasedError, LeaseLostError
from s3store.journal.draft import Draft


@dataclass
class OwnLease:
    """What the holder of a lease knows of it."""

    token: str
    pid: int = field(default_factory=os.getpid)
    ended: bool = False
    told: bool = False
    """Whether the holder has been told that the lease is lost."""


own_leases: ContextVar[Mapping[Hashable, OwnLease]] = ContextVar(
    "own_leases", default=MappingProxyType({})
)


def own_lease(journal: Hashable) -> OwnLease | None:
    """The caller's lease. A forked child has none, nor has a task that outlives the block."""
    own = own_leases.get().get(journal)
    return own if own and not own.ended and own.pid == os.getpid() else None


def admit(draft: Draft, own: OwnLease | None) -> None:
    """Refuse the write unless its caller holds the lease, or nobody does.

    1. A holds the lease and is paused.  2. By B's clock it has run out, so B's commit removes it.
    3. A wakes and writes. Its PUT is refused, it reads the new head, and its token is not there.

    Clocks decide only when step 2 may happen.
    """
    lease = draft.lease
    left = lease.expires - draft.now() if lease else 0
    if own:
        if lease is None or lease.token != own.token or left <= 0:
            raise LeaseLostError(
                f"The lease on the {draft.address} ran out or was taken over, so this write was "
                "refused. Take the lease again and read afresh."
            )
    elif lease and left > 0:
        raise LeasedError(
            f"The {draft.address} is leased to {lease.holder}, so this write was refused. "
            "Try again once it is released."
        )
    else:
        draft.lease = None
