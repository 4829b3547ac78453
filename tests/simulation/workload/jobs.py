"""The jobs that run beside users: `gc`, `erase`, `copy` and emptying the trash.

Each has a process of its own, so that `watch` can tell the model what the job's commits removed.
"""

from datetime import timedelta

from s3store import names
from s3store.collections import kinds
from s3store.errors import NotFoundError, S3StoreError
from tests.simulation.scheduler import Violation
from tests.simulation.workload.outputs import Outputs, deleting

BACKUP = "backup"
"""The scope that `copy` writes to."""


def gc(world, archive, min_age=None):
    seconds = world.conditions.min_age if min_age is None else min_age
    _succeeded(world, lambda: archive.gc(min_age=timedelta(seconds=seconds)))


def empty(world, archive):
    _succeeded(world, archive.trash.empty)


def erase(world, archive):
    """Unless it reports a failure, all that was in the scope is gone, or is reported as held."""
    scope, began = world.conditions.job_scope, world.tick()
    calls = {record: world.begin("present", (), "read") for record in _records(world)}
    unowned = [place for kind, place in calls if kind is Outputs]
    with deleting(world, archive._engine.runtime, unowned) as outcomes:
        if not (report := _succeeded(world, archive.scope(*scope).erase)):
            return
        erased = {(item.scope, item.id) for item in report.items if item.kind == "output"}
        outcomes |= {place: place in erased for place in unowned}
    held = {(hold.scope, kinds.holdable()[hold.kind].folder, hold.id) for hold in report.held}
    for (kind, place), call in calls.items():
        if is_held := (place.scope, kind.kind, place.id) in held:
            call.name = "on_hold"
        world.end(call, is_held, place.key(kind.kind))
    for key in world.watch.untouched_since(began):
        address = names.owner(key)
        if world.conditions.in_job_scope(address) and not world.watch.held_since(began, address):
            raise Violation(f"An object outlived the erasure of its scope: {key}")
    world.tally["path", "erase: complete"] += 1
    world.tally["path", "erase: held"] += bool(held)


def copy(world, archive):
    """Unless it reports a failure, each record arrived as it stood at some moment of the copy."""
    scope, began = world.conditions.job_scope, world.tick()
    calls = {record: world.begin("copied", (), "read") for record in _records(world)}
    if not _succeeded(world, lambda: archive.scope(*scope).copy(archive.scope(BACKUP))):
        return
    for (kind, place), call in calls.items():
        arrived = place._replace(scope=(BACKUP, *place.scope[len(scope) :]))
        if world.removed.get(arrived.key(kind.kind), 0) < began:  # Else `gc` was there since.
            try:
                call.args = (kind(world, world.observer, arrived).everything(),)
            except NotFoundError:
                call.args = (None,)
            world.end(call, True, place.key(kind.kind))
    world.tally["path", "copy: complete"] += 1


def _records(world):
    conditions = world.conditions
    inside = [place for place in conditions.places if place.within(conditions.job_scope)]
    return [(kind, place) for kind in conditions.mix for place in inside]


def _succeeded(world, job):
    """The job's report, if it has no failures. Any failure must have a cause."""
    try:
        report = job()
    except S3StoreError as error:
        if "There is no archive" not in str(error):  # It ran before the first write.
            world.excuse(error)
        return None
    faulty = world.server.faulty and not world.conditions.calm
    for failure in report.failures:
        world.tally["error", "a failure in a job's report"] += 1
        if "is damaged" in failure.reason or not (faulty or "is leased to" in failure.reason):
            raise Violation(f"A job failed without a cause: {failure}")
    return None if report.failures else report
