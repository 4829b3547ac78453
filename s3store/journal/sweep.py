"""Deleting the objects that no commit references, safely beside writers (invariant 7).

1. A writer uploads an object in epoch 3, and stalls before its commit.
2. The sweeper lists the object, and sees that the head does not reference it.
3. The sweeper commits epoch 4, and only then deletes the object.
4. The writer's commit is refused. On the new head its upload is of a past epoch, so it uploads
   again under a new name.

The minimum age only saves writers from uploading twice. Safety does not rest on it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from s3store import names
from s3store.buckets.base import Listed, Unfinished
from s3store.journal.compaction import is_dirty
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View


@dataclass(frozen=True)
class Sweep:
    """What sweeping one journal would do, or did."""

    garbage: list[Listed]
    dead_bytes: int
    """Deleted or replaced rows that segments still hold, before compression."""
    dirty: bool
    """Whether the journal `needs_purge`."""
    failures: dict[str, str] = field(default_factory=dict)


def needs_purge(view: View) -> bool:
    """Whether the head or its segments still store anything that was deleted or replaced."""
    return any(map(is_dirty, view.head.sections.values()))


def plan(view: View, listed: Sequence[Listed], min_age: float) -> Sweep:
    """What a sweep would do, given the journal's objects as listed before the head was read."""
    garbage = _unreferenced(view, listed)
    cutoff = _cutoff(view.segments.client.now(), min_age)
    sections = view.head.sections.values()
    return Sweep(
        garbage if any(entry.modified <= cutoff for entry in garbage) else [],
        dead_bytes=sum(contents.dead for contents in sections),
        dirty=needs_purge(view),
    )


def execute(journal: Journal, listed: Sequence[Listed], planned: Sweep) -> Sweep:
    """Purge the dead rows and delete the garbage that `plan` found. Returns what went."""

    def change(draft: Draft) -> None:
        draft.wants_purge = needs_purge(draft)
        if planned.garbage:
            draft.fence()

    if planned.garbage or planned.dirty:
        journal.maintain(change)
    if not planned.garbage:
        return planned
    # Any head from the fence on will do: none can add a reference to what was listed before it.
    garbage = journal.read(lambda view: _unreferenced(view, listed))
    failures = journal.engine.client.delete(entry.key for entry in garbage)
    deleted = [entry for entry in garbage if entry.key not in failures]
    return Sweep(deleted, planned.dead_bytes, planned.dirty, failures)


def sweep(journal: Journal, listed: Sequence[Listed], min_age: float) -> Sweep:
    """Plan a sweep of the journal, and execute it."""
    return execute(journal, listed, journal.read(lambda view: plan(view, listed, min_age)))


def abandoned_uploads(engine: Engine, scope: names.Scope, min_age: float) -> list[Unfinished]:
    """Uploads in parts that are old enough to abort. Their writers get an error and no commit."""
    uploads = engine.client.unfinished()
    cutoff = _cutoff(engine.client.now(), min_age)
    return [u for u in uploads if u.key.startswith(scope.prefix) and u.started <= cutoff]


def _cutoff(now: float, min_age: float) -> float:
    """With no minimum age everything is old enough, even if the server rounded its time up."""
    return now - min_age if min_age else math.inf


def _unreferenced(view: View, listed: Sequence[Listed]) -> list[Listed]:
    keep = view.references() | {view.address.head}
    return [e for e in listed if e.key not in keep and names.owner(e.key) == view.address]
