"""A store's transactions.

A transaction runs its operations on a private draft, and logs each with its result. Its commit
runs them again on the real head: if any result differs, something that it read has changed.
"""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, TypeVar

from s3store import calls
from s3store.buckets.base import Missing
from s3store.errors import ConflictError, StaleError
from s3store.journal import kept
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.lease import Block, LeaseBlock, forget
from s3store.journal.section import SectionDraft
from s3store.journal.turn import Turn, check_wait
from s3store.journal.view import View

T = TypeVar("T")

ITEMS = "items"
LAYOUTS = kept.declare("layouts", kept.BOOKKEEPING)
"""For a value that was given as JSON text, that text. It goes when its key is next written."""

_open: ContextVar[Mapping[Hashable, "Transaction"]] = ContextVar(
    "transactions", default=MappingProxyType({})
)


class StaleReadError(StaleError):
    """Something that a transaction read has changed, so running it again may succeed."""


def _current(journal: Journal) -> "Transaction | None":
    """The caller's open transaction. A forked child has none, nor has a task that outlives it."""
    transaction = _open.get().get(journal.identity)
    return transaction if transaction and transaction.active_in == os.getpid() else None


def run(journal: Journal, operation: Callable[[Any], T], *, writes: bool) -> T:
    """Apply `operation` to the store's items: in the caller's transaction, or else at once."""
    if transaction := _current(journal):
        with transaction.mutex:
            if transaction.active_in:  # Else it ended meanwhile, and would never commit this.
                calls.current().check()
                # An operation that stopped half way would leave the draft unlike the log.
                return calls.shielded(lambda: transaction.run(operation, writes=writes))
    if writes:
        return when_unlocked(journal, lambda draft: on_items(draft, operation))
    return journal.read(lambda view: operation(view[ITEMS]))


def check_outside(journal: Journal, verb: str) -> None:
    """Raise `RuntimeError` inside a transaction on this store, which could not undo the `verb`."""
    if _current(journal):
        raise RuntimeError(f"Cannot {verb} the {journal.address} inside a transaction on it.")


def on_items(draft: Draft, operation: Callable[[SectionDraft], T]) -> T:
    """Apply `operation` to the store's items. A key that it changes loses its stored JSON text."""
    result = operation(draft[ITEMS])
    if draft[ITEMS].changed:
        draft.facts.setdefault("created", draft.now())
        if len(draft[LAYOUTS]):
            for row in draft[ITEMS].outgoing(View(draft.head, draft.segments)[ITEMS]):
                draft[LAYOUTS].delete(row.key)
    return result


def when_unlocked(journal: Journal, change: Callable[[Draft], T]) -> T:
    """Commit, waiting for as long as a transaction holds the lock."""
    return Turn.of(journal, journal.engine.settings.lease_wait).commit(change)


def attempts(journal: Journal) -> Iterator[tuple[float, "Transaction"]]:
    """Transactions to try one after another, each with the pause before it, until time is up.

    They share one `conflict_timeout` and one `lease_wait`.
    """
    runtime, settings = journal.engine.runtime, journal.engine.settings
    until, wait = runtime.deadline(settings.conflict_timeout), settings.lease_wait
    for pause in runtime.pauses(until, most=0.5):
        yield pause, (transaction := Transaction(journal, False, wait, until))
        wait = max(wait - transaction.waited, 0)


def contended(journal: Journal) -> ConflictError:
    """The error for a `transact` that ran out of time against other writers."""
    return ConflictError(
        f"Other writers kept changing what the transaction read from the {journal.address}. "
        "Nothing was written; use lock=True."
    )


class Transaction(Block[None]):
    """A `with` block on a store, whose writes all land or none do."""

    def __init__(
        self, journal: Journal, lock: bool, wait: float | None, until: float | None = None
    ) -> None:
        super().__init__(journal, locks=bool(lock))
        self._until, self.waited = until, 0.0
        self._wait = check_wait(journal, wait)
        self._lease = LeaseBlock(journal, wait) if lock else None
        self.mutex = journal.engine.runtime.lock()
        """Guards the draft, since the tasks that one task starts share its transaction."""
        self.active_in: int | None = None
        """The id of the process in which the transaction is open, while it is."""

    def open(self) -> None:
        """Take the lock if one was asked for, and read the store. `with` calls this."""
        if _current(self.journal):
            raise RuntimeError(f"A transaction on the {self.journal.address} is already open.")
        self._log: list[tuple[Callable[[SectionDraft], Any], Any]] = []
        self._wrote = False
        if self._lease:
            self._lease.open()
            self._items = self._replayed(self._lease.view)
        else:
            self._items = self.journal.read(self._replayed)
        self.active_in = self._opened_in = os.getpid()

    def bind(self) -> None:
        """Make the calling thread's or task's operations on the store part of the transaction."""
        _open.set({**_open.get(), self.journal.identity: self})

    def unbind(self) -> None:
        """Undo `bind`."""
        forget(_open, self)

    def run(self, operation: Callable[[SectionDraft], T], *, writes: bool) -> T:
        """Apply an operation to the private draft, and log it for the commit to run again."""

        def on_fresh(view: View) -> T:
            self._items = self._replayed(view)
            return operation(self._items)

        try:
            result = operation(self._items)
        except Missing:  # A commit has since merged away a segment of the private draft.
            result = self.journal.read(on_fresh)
        self._log.append((operation, result))
        self._wrote |= writes
        return result

    def close(self, failed: bool) -> None:
        """Commit the writes unless the block `failed`, and release any lock."""
        with self.mutex:
            self.active_in = None
        try:
            if self._opened_in == os.getpid() and not failed:
                self._commit()
        finally:
            if self._lease:
                self._lease.close(failed=True)

    def _commit(self) -> None:
        def change(draft: Draft) -> None:
            on_items(draft, self._replay)

        if self._lease:
            self._lease.commit_and_close(change)
        elif self._wrote:
            turn = Turn.of(self.journal, self._wait, until=self._until)
            try:
                turn.commit(change)
            finally:
                self.waited = turn.waited
        elif self._log:
            self.journal.read(self._replayed)

    def _replayed(self, view: View) -> SectionDraft:
        items = Draft.trial(view)[ITEMS]
        self._replay(items)
        return items

    def _replay(self, items: SectionDraft) -> None:
        for operation, result in self._log:
            if operation(items) != result:
                raise StaleReadError(
                    f"Something that the transaction read from the {self.journal.address} has "
                    "changed. Nothing was written; run it again, or use `transact`."
                )
