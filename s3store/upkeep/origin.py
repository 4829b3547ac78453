"""What a record that `copy` brought remembers of where it came from.

A user's later writes leave that fact in place. So a copy can tell a replica from a record that was
worked on since, and can tell which state of the record that work began from.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, NotRequired, Self

from typing_extensions import TypedDict

from s3store import names
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.forms import Count, Form, Many, Time
from s3store.journal.head import ORIGIN
from s3store.journal.view import View

_Stored = TypedDict(
    "_Stored",
    {
        "from": str,
        "written": Time,
        "held": Time | None,
        "seq": NotRequired[Count],
        "after": NotRequired[Many[str]],
        "restored": NotRequired[Time],
    },
)
_FORM = Form("its origin", _Stored)


class Origin(NamedTuple):
    """The head in another archive that a record was last made equal to."""

    place: str
    """The `place` of the scope that it came from."""
    written: float
    held: float | None
    """Since when it was on hold there."""
    seq: int
    """The number of that head's commit; 0 if release 0.1.0 made the copy."""
    after: tuple[str, ...]
    """The ids of the erasures that the record outlived or followed, though it is dated earlier."""

    @classmethod
    def of(cls, view: View) -> Self | None:
        """The record's origin; None if it was first written where it is."""
        if ORIGIN not in view.head.facts:
            return None
        fact = _FORM.check(view.address.head, view.head.facts[ORIGIN])
        after = tuple(fact.get("after", ()))
        return cls(fact["from"], fact["written"], fact["held"], fact.get("seq", 0), after)

    def stored(self) -> dict[str, Any]:
        """The value of the fact."""
        fact = {"from": self.place, "written": self.written, "held": self.held, "seq": self.seq}
        return fact | ({"after": [*self.after]} if self.after else {})


def note_after(draft: Draft, erasures: Iterable[str]) -> None:
    """Note that these erasures do not apply to the record, if it has an origin."""
    if (came := Origin.of(draft)) and (new := set(erasures).difference(came.after)):
        draft.by_user = False
        draft.facts[ORIGIN] = draft.facts[ORIGIN] | {"after": sorted({*came.after, *new})}


def is_replica(view: View) -> bool:
    """Whether a copy brought the record, and no user has written to it since."""
    origin = Origin.of(view)
    return origin is not None and (origin.written == view.head.written or is_restored(view))


def is_restored(view: View) -> bool:
    """Whether it is a replica whose last change was a restore from the trash."""
    return (
        Origin.of(view) is not None and view.head.facts[ORIGIN].get("restored") == view.head.written
    )


def note_restored(draft: Draft, before: View) -> None:
    """Let a replica stay a replica, though restoring it from the trash gives it a fresh age."""
    if is_replica(before):
        draft.facts[ORIGIN] = before.head.facts[ORIGIN] | {"restored": draft.written}


def has_own_hold(view: View) -> bool:
    """Whether the record is under a hold that did not arrive with a copy."""
    hold, origin = view.head.hold, Origin.of(view)
    return hold is not None and (origin is None or hold.since != origin.held)


def created(view: View) -> float:
    """When the record was first written. A kind that does not say gives its last write."""
    time = view.head.facts.get("created")
    return time if isinstance(time, float) and 0 <= time <= 1e11 else view.head.written


def same_record(one: View, other: View) -> bool:
    """Whether both are states of one record, and not two records that had the same id."""
    began, other_began = (view.head.facts.get("created") for view in (one, other))
    return one.exists and other.exists and began == other_began


def place(engine: Engine, scope: names.Scope) -> str:
    """A digest that stands for one scope of one archive."""
    settings = engine.settings
    url = str(settings.url)
    server = (settings.endpoint_url or settings.profile) if url.startswith("s3://") else None
    where = id(engine.client.bucket) if url.startswith("memory://") else url
    return names.digest(f"{server} {where}/{scope.prefix}")
