"""What every kind of record shares: versions, leases, holds, writers, an age and a trash."""

from contextlib import suppress
from copy import copy
from typing import NamedTuple

from s3store import LogTakenError
from s3store.errors import (
    HeldError,
    InvalidValueError,
    LeaseLostError,
    NotFoundError,
    StaleError,
    TooManyError,
)

ANSWERS = (HeldError, InvalidValueError, LogTakenError, NotFoundError, StaleError, TooManyError)
"""Errors that say something about the record, so that the model must give them too."""
BLOBS = ("artifacts", "outputs")
"""The sections whose kept items have bytes, which take a read of their own."""
_OUTSIDE = ("trash", "highest", "highest_deleted")
"""What a delete within the trash changes, which leaves the age of the present record alone."""


class Guard(NamedTuple):
    """The `Writer` that a write goes through."""

    name: str
    line: str
    found_nothing: bool
    """It read that its line did not exist, and has no acknowledged write yet."""


class Trashed(NamedTuple):
    """An entry of the trash."""

    id: str
    whole: bool
    highest: int
    """The highest version that had been given out by then."""
    content: dict


class Period:
    """A time that is known only within bounds. Two are equal if they overlap."""

    def __init__(self, first, last):
        self.first, self.last = first, last

    def __eq__(self, other):
        return isinstance(other, Period) and self.first <= other.last and other.first <= self.last

    def __repr__(self):
        return f"{self.first:.3f} to {self.last:.3f}"


class Record:
    """Attributes are immutable values or dicts of them, so that a copy is cheap."""

    ordered_by_landing = True

    def __init__(self):
        self.highest = self.highest_deleted = 0
        self.held, self.holder, self.kept = False, None, ()
        self.written = self.written_by = 0.0
        """A user's last write took place between these two times."""
        self.writers = {}
        """The line of each writer that nobody has overtaken."""
        self.trash = ()
        shared = {*vars(self)}
        self.empty()
        self.fields = tuple(sorted(vars(self).keys() - shared))
        """The attributes that are the record's content."""

    def after(self, call):
        """The record after the call, and the call's result or the class of its error."""
        new = object.__new__(type(self))
        new.__dict__ = {k: v.copy() if type(v) is dict else v for k, v in vars(self).items()}
        try:
            if call.role == "write":
                self._admit(call)
            result = getattr(new, call.name)(*call.args)
        except (*ANSWERS, LeaseLostError) as error:
            return self, type(error)
        if call.role == "write":
            if vars(new) | {name: vars(self)[name] for name in _OUTSIDE} != vars(self):
                new.written = call.time
            new.written_by = max(self.written_by, call.until)
            new.holder = call.holder  # Anyone else's write ends a lease.
        if new.held:
            new.kept = tuple(sorted({*self.kept, *self.evidence() - new.evidence()}))
        for name, line in self.writers.items():
            if new.revision(line) != self.revision(line):
                new.writers.pop(name, None)
        if call.guard:
            new.writers[call.guard.name] = call.guard.line
        return new, result

    def _admit(self, call):
        if call.holder not in (None, self.holder):
            raise LeaseLostError
        # A record that was made and deleted meanwhile is as a writer that found nothing left it.
        guard = call.guard
        overtaken = guard and guard.name not in self.writers
        if overtaken and (self.revision(guard.line) or not guard.found_nothing):
            raise StaleError

    def voids(self, later, call, skew):
        """Whether a call of unknown outcome must stay without effect once a later one is made."""
        return False

    def empty(self):
        self.exists, self.version = False, 0

    def require(self, found=True):
        if not (self.exists and found):
            raise NotFoundError

    def require_or_trash(self):
        if not self.present():
            raise NotFoundError

    def require_free(self):
        if self.held:
            raise HeldError

    def following(self, version, expected=None):
        """Versions count up, and something new starts above all that were deleted."""
        if expected not in (None, version):
            raise StaleError
        version = (version or self.highest_deleted) + 1
        self.exists, self.highest = True, max(self.highest, version)
        return version

    def delete(self):
        self.require_or_trash()
        self.remove_all()
        self.trash = ()

    def remove_all(self):
        self.require_free()
        self.highest_deleted = self.highest
        self.empty()

    def lease(self, holder):
        self.holder = holder

    def revision(self, line):
        return self.version

    def load(self, writer, line):
        self.writers[writer] = line
        return bool(self.revision(line))

    def hold(self):
        self.require_or_trash()
        self.held = True

    def release(self):
        self.require_or_trash()
        self.held, self.kept = False, ()

    def expire(self, cutoff, id):
        """With an id, the record becomes that entry of the trash."""
        self.require()
        if self.written > cutoff:
            raise StaleError
        if id:
            content = {name: getattr(self, name) for name in self.fields}
            # To a writer, a record that comes back is as it read it.
            self.trash += (
                Trashed(id, True, self.highest, content | {"writers": self.writers.copy()}),
            )
        self.remove_all()

    def discard(self, id):
        self.require_free()
        self.trash = tuple(entry for entry in self.trash if entry.id != id)

    def trashed(self):
        return sorted(entry.id for entry in self.trash)

    def restore(self):
        """The last entry comes back, and each earlier one that fits with it."""
        if not (entries := self.trash):
            raise NotFoundError
        restored = []
        for number, entry in reversed([*enumerate(entries)]):
            with suppress(*[StaleError] * bool(restored)):
                if entry.whole or not self.exists:
                    hidden = not entry.whole and any(later.whole for later in entries[number:])
                    if self.exists or hidden or self.highest > entry.highest:
                        raise StaleError
                left = self.put_back(entry) if entry.whole else self.merge(entry)
                self.trash = tuple(filter(None, (left if e is entry else e for e in self.trash)))
                restored.append(entry.id)
        return sorted(restored)

    def put_back(self, entry):
        writers = self.writers | entry.content["writers"]
        vars(self).update({name: copy(value) for name, value in entry.content.items()})
        self.writers = writers

    def listed(self):
        return self.version if self.exists else None

    def evidence(self):
        """The section and the text of all that a hold would keep, if a write took it away."""
        raise NotImplementedError

    def kept_rows(self):
        self.require()
        return [item for item in self.kept if item[0] not in BLOBS]

    def everything(self):
        return self.whole(), self.kept

    def present(self):
        return self.exists or bool(self.trash)

    def on_hold(self):
        return self.held

    def updated(self):
        self.require()
        return Period(self.written, self.written_by)

    def copied(self, found):
        """A copy takes over all of a record, and deletes none."""
        return not self.exists or found == self.everything()
