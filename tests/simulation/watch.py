"""Checks on the bucket itself, made at every change, so that a failure points at its cause."""

import math

from s3store import names
from s3store.buckets.base import Missing
from s3store.collections.unowned import UNOWNED
from s3store.errors import CorruptError
from s3store.journal import head as heads
from s3store.journal import trash
from s3store.journal.compaction import is_dirty
from s3store.journal.segments import Segments
from s3store.journal.view import EMPTY, View
from tests.simulation.scheduler import Violation


class Watch:
    def __init__(self, world):
        self._world, self._objects = world, world.server.objects
        self._heads, self._references = {}, {}
        self._holders, self._folders = {}, set()
        self._touched, self._held, self._trash = {}, {}, {}
        self.landings = []

    def stored(self, key, old, new, landing):
        self._check_key(key)
        address = names.owner(key)
        if address and key != address.head:
            self._touched[key] = self._world.tick()
            if old not in (None, new) and key != address.sign:
                raise Violation(f"An immutable object was overwritten: {key}")
            return
        self.landings.append(landing)
        if address:
            try:
                self._committed(address, heads.decode(address, new), landing.process)
            except CorruptError as error:
                raise Violation(f"A commit cannot be read back: {error}") from error

    def deleting(self, keys):
        for key in keys:
            if key in self._heads:
                raise Violation(f"A head was deleted: {key}")
            if (address := names.owner(key)) and key in self._references.get(address.head, ()):
                raise Violation(f"A referenced object was deleted: {key}")

    def untouched_since(self, tick):
        """The segments, blobs and markers that were neither stored nor newly referenced since."""
        return [key for key in self._objects if self._touched.get(key, tick) < tick]

    def held_since(self, tick, address):
        return self._held.get(address.head, 0) > tick

    def holds_anything(self, scope_name):
        """After the last sweep, when no text is left of an output that was deleted."""
        records = [key for key, head in self._heads.items() if head.facts or head.has_trash]
        texts = [k for k, found in self._objects.items() if found.data and UNOWNED.address_of(k)]
        return any(key.startswith(names.ROOT.child(scope_name).prefix) for key in records + texts)

    def check_clean(self):
        """After the last sweep."""
        referenced = set().union(*self._references.values())
        outputs = [names.stem(key) for key in self._objects if UNOWNED.address_of(key)]
        garbage = [
            *(k for k in self._objects if names.owner(k) and k not in {*self._heads, *referenced}),
            *(k for k, head in self._heads.items() if any(map(is_dirty, head.sections.values()))),
            *(stem for stem in outputs if outputs.count(stem) > 1),
            *(upload.key for upload in self._world.server.unfinished()),
        ]
        leased = [key for key, head in self._heads.items() if head.lease]
        if leased and self._world.conditions.calm:
            raise Violation(f"A lease was never released, though nothing went wrong: {leased}")
        if garbage:
            raise Violation(f"Garbage is left after the last sweep: {garbage}")

    def _check_key(self, key):
        """Some servers hide a key that is also a folder, and mangle or refuse odd segments."""
        parts = key.split("/")
        folders = ["/".join(parts[:n]) for n in range(1, len(parts))]
        self._folders.update(folders)
        if key in self._folders or any(folder in self._objects for folder in folders):
            raise Violation(f"A key is also a folder: {key}")
        if any(part in ("", ".", "..") or len(part) > 255 for part in parts):
            raise Violation(f"Not every server can hold this key: {key}")

    def _committed(self, address, head, sender):
        world, old = self._world, self._heads.get(address.head) or heads.Head()
        self._heads[address.head] = head
        engine = world.observer._engine
        view = View(head, Segments(engine.client, engine.cache, address))
        try:
            references = view.references()
        except Missing as missing:
            references = {missing.key}
        if dangling := references - self._objects.keys():
            raise Violation(f"A commit references what is not there: {sorted(dangling)}")
        added = references - self._references.get(address.head, set())
        self._touched |= dict.fromkeys(added, world.tick())
        self._references[address.head] = references
        if head.hold or old.hold:
            self._held[address.head] = math.inf if head.hold else world.tick()

        token = head.lease and head.lease.token
        for party in (head.lease, *head.lease.waiting) if head.lease else ():
            self._holders.setdefault(party.token, sender)
        if old.lease and old.lease.token != token and self._holders[old.lease.token] is not sender:
            if old.lease.expires > sender.clock():
                raise Violation(f"A lease was broken before it ran out: {address}")
            if world.conditions.calm:
                raise Violation(f"A lease ran out though nothing went wrong: {address}")
            world.tally["path", "lease taken over"] += 1
        was, now = self._trash.get(address.head, {}), {e.id: e for e in trash.entries(view)}
        self._trash[address.head] = now
        # The last sweeper also restores, which counts as a user's write.
        if sender.name.startswith(("sweeper", "empty")) and not head.by_user:
            for id in sorted(was.keys() - now.keys()):
                self._discarded(address, was[id], old, sender)
        if sender.name.startswith("sweeper") and old.facts:
            new = next(iter(now.keys() - was.keys()), None)
            if (not head.facts or _checkpoints(head) < _checkpoints(old)) and bool(new) != bool(
                world.conditions.trash
            ):
                raise Violation(
                    f"What gc removed went {'to' if new else 'past'} the trash: {address}"
                )
            if old.lease and not head.facts and old.lease.expires > sender.clock():
                raise Violation(f"A leased record expired: {address}")
            if not head.facts:
                world.expired(address, new)
            elif _checkpoints(head) < _checkpoints(old):
                world.pruned(address, new)
        if sender.name == "erase" and (old.facts or was) and not (head.facts or now):
            world.erased(address)
        world.tally["total", "commits"] += 1
        world.tally["path", "tombstone"] += head.is_tombstone
        world.tally["path", "fence"] += head.epoch > old.epoch

    def _discarded(self, address, entry, old, sender):
        job = "empty" if sender.name == "empty" else "gc"
        if job == "gc" and sender.clock() - entry.kept < self._world.conditions.trash:
            raise Violation(f"The trash of the {address} was emptied early.")
        if old.lease and old.lease.expires > sender.clock():
            raise Violation(f"The trash of a leased record was emptied: {address}")
        self._world.discarded(job, address, entry.id)


def _checkpoints(head):
    return head.sections.get("checkpoints", EMPTY).count
