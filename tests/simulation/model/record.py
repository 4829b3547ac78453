"""What every kind of record shares: versions, leases, holds, writers and an age."""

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


class Guard(NamedTuple):
    """The `Writer` that a write goes through."""

    name: str
    line: str
    found_nothing: bool
    """It read that its line did not exist, and has no acknowledged write yet."""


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
        self.empty()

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
            if vars(new) != vars(self):
                new.written = call.time
            new.written_by = max(self.written_by, call.until)
            new.holder = call.holder  # Anyone else's write ends a lease.
        if new.held:
            new.kept = tuple(sorted({*self.kept, *self.evidence() - new.evidence()}))
        for name, line in self.writers.items():
            if new.revision(line) != self.revision(line):
                del new.writers[name]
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
        self.require()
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
        self.require()
        self.held = True

    def release(self):
        self.require()
        self.held, self.kept = False, ()

    def expire(self, cutoff):
        if self.exists and self.written > cutoff:
            raise StaleError
        self.delete()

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
        return self.exists

    def on_hold(self):
        return self.held

    def updated(self):
        self.require()
        return Period(self.written, self.written_by)

    def copied(self, found):
        """A copy takes over all of a record, and deletes none."""
        return not self.exists or found == self.everything()
