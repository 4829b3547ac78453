"""Telling which records were erased, whichever of a copy's two archives knows of the erasure.

An erasure *reaches* a record if that record should be gone because of it: the record lies in the
erased scope, and was created before the erasure. Times alone cannot tell that, because two servers'
clocks differ and a held record outlives an erasure. So there are two rules:

- A record that was first written in this archive is compared with the time at which the erasure
  began, on this archive's clock. If `erase` ran to its end here, it reaches no such record that is
  left, since each was either on hold or written afterwards.
- A record that a copy brought may be dated by any clock, so it is compared with the erasure's
  `until`. Its origin lists, as `after`, the erasures that are known not to reach it.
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
        """An erasure that only the other archive knows of, with its start on this one's clock."""
        return theirs._replace(at=theirs.at + self._ahead, state=State.UNKNOWN, learnt=math.inf)

    def reaching(self, view: View) -> list[Erasure]:
        """The erasures that reach this journal. One that ran here and met its hold does not."""
        erasures, created = self.erasures(view.address), origin.created(view)
        if view.head.hold:
            erasures = [e for e in erasures if e.state not in (State.BEGUN, State.DONE)]
        if came := Origin.of(view):
            return [e for e in erasures if created <= e.until and e.id not in came.after]
        return [e for e in _since_last_done(erasures) if created <= e.at]

    def spares(self, view: View, twin: View) -> bool:
        """Whether this is the same record as `twin` in the other archive, and is not erased."""
        return origin.same_record(view, twin) and not self.reaching(view)

    def after(self, view: View) -> tuple[str, ...]:
        """The erasures that a copy of this record must list in its origin, so as to be spared."""
        created = origin.created(view)
        return tuple(sorted(e.id for e in self.erasures(view.address) if created <= e.until))

    def reaches_object(self, record: ListedObjects) -> bool:
        """Whether any erasure reaches a plain record, which must be live.

        Such a record has no origin. But if it was stored after this archive got the erasure mark,
        it is either new or came from a copy that had judged it, and so it stays.
        """
        head = record.entries[-1]
        began, arrived = record.kind.created(head), head.modified
        saved_here = abs(arrived - began) <= _SAME_TIME
        return any(
            arrived <= e.learnt and began <= (e.at if saved_here else e.until)
            for e in _since_last_done(self.erasures(record.address))
        )

    def spares_object(self, record: ListedObjects, twin: ListedObjects) -> bool:
        """Like `spares`, for a plain record."""
        return same_write(record, twin) and not self.reaches_object(record)

    def reaches_trashed(self, record: ListedObjects, item: TrashedObject) -> bool:
        """Whether any erasure reaches an item in the trash of a plain record."""
        began = record.kind.created(item.object)
        return any(began <= e.until for e in _since_last_done(self.erasures(record.address)))


def same_write(one: ListedObjects, other: ListedObjects) -> bool:
    """Whether two plain records both exist, and one is a copy of the other."""
    version = one.kind.version
    return one.live and other.live and version(one.entries[-1]) == version(other.entries[-1])


def _since_last_done(erasures: Sequence[Erasure]) -> list[Erasure]:
    """The erasures that began after the last one that ran to its end in this archive."""
    done = max((e.at for e in erasures if e.state is State.DONE), default=-math.inf)
    return [erasure for erasure in erasures if erasure.at > done]
