"""Telling which records were erased, whichever of a copy's two archives knows of the erasure.

An erasure reaches the records that were created before it. Times alone cannot tell which those
are, because two servers' clocks differ and a held record outlives an erasure. So:

- A record that was first written where it is goes by that archive's clock. Where `erase` ran to its
  end, every such record was spared or came afterwards, whatever its time.
- A copied record goes by the erasure's `until`, unless its origin says that it comes `after`.
"""

import math
from collections.abc import Sequence

from s3store.collections.kinds import ListedObjects, TrashedObject
from s3store.journal.view import View
from s3store.names import Address
from s3store.upkeep import origin
from s3store.upkeep.copy.sides import Side
from s3store.upkeep.erasures import Erasure, State
from s3store.upkeep.origin import Origin

_SAME_TIME = 2.0
"""Servers tell whole seconds, so a smaller difference between two clocks may be none."""


class Judge:
    """Tells whether an erasure that either archive knows of reaches a record of one of them."""

    def __init__(self, side: Side, other: Side) -> None:
        self._side, self._other = side, other
        ahead = side.engine.client.now() - other.engine.client.now()
        self._ahead = ahead if abs(ahead) > _SAME_TIME else 0.0

    def erasures(self, address: Address) -> list[Erasure]:
        """All erasures of the record's scope, with their times on this archive's clock."""
        found = self._side.erasures.over(address.scope)
        elsewhere = self._other.counterpart(address, self._side).scope
        for id, theirs in self._other.erasures.over(elsewhere).items():
            mine = found.get(id) or self.translated(theirs)
            found[id] = mine._replace(until=max(mine.until, theirs.until))
        return [*found.values()]

    def translated(self, theirs: Erasure) -> Erasure:
        """An erasure that only the other archive knows of, as it stands to this one."""
        return theirs._replace(at=theirs.at + self._ahead, state=State.UNKNOWN, learnt=math.inf)

    def reaching(self, view: View) -> list[Erasure]:
        """The erasures that should have removed this record, or would have but for a hold here."""
        erasures, created = self.erasures(view.address), origin.created(view)
        if view.head.hold:
            erasures = [e for e in erasures if e.state not in (State.BEGUN, State.DONE)]
        if came := Origin.of(view):
            return [e for e in erasures if created <= e.until and e.id not in came.after]
        return [e for e in _since_last_done(erasures) if created <= e.at]

    def spares(self, view: View, twin: View) -> bool:
        """Whether this is the same record as its twin in the other archive, and is not erased."""
        return origin.same_record(view, twin) and not self.reaching(view)

    def after(self, view: View) -> tuple[str, ...]:
        """What the origin of a copy of this record must say, for it to count as not erased."""
        created = origin.created(view)
        return tuple(sorted(e.id for e in self.erasures(view.address) if created <= e.until))

    def reaches_object(self, record: ListedObjects) -> bool:
        """Whether a live record that is no journal was erased.

        It has no origin. But what a copy stored after the erasure's mark had been judged already.
        """
        head = record.entries[-1]
        began, arrived = record.kind.created(head), head.modified
        saved_here = abs(arrived - began) <= _SAME_TIME
        return any(
            arrived <= e.learnt and began <= (e.at if saved_here else e.until)
            for e in _since_last_done(self.erasures(record.address))
        )

    def spares_object(self, record: ListedObjects, twin: ListedObjects) -> bool:
        """Like `spares`, for a record that is no journal."""
        return same_write(record, twin) and not self.reaches_object(record)

    def reaches_trashed(self, record: ListedObjects, item: TrashedObject) -> bool:
        """Whether an item in the trash of such a record is from before an erasure."""
        began = record.kind.created(item.object)
        return any(began <= e.until for e in _since_last_done(self.erasures(record.address)))


def same_write(one: ListedObjects, other: ListedObjects) -> bool:
    """Whether two records that are no journals both exist, and one is a copy of the other."""
    versions = (record.kind.version(record.entries[-1]) for record in (one, other))
    return one.live and other.live and next(versions) == next(versions)


def _since_last_done(erasures: Sequence[Erasure]) -> list[Erasure]:
    done = max((e.at for e in erasures if e.state is State.DONE), default=-math.inf)
    return [erasure for erasure in erasures if erasure.at > done]
