"""Keeping the plan and the conversation of every run that is kept.

Runs expire first. A plan or conversation then goes only if no run that is still stored cites it:

1. The job finds run r and its plan p both expired.  2. A user writes to r, which wins.
3. Just before deleting p, the job lists the runs again, finds r changed, reads it, and keeps p.

No commit spans two journals, so a run may begin to cite p after step 3. By then p is only in the
trash. The job looks at the runs again when it has expired all, and once more before it deletes p
from the trash, and either time restores p if a kept run cites it. "Run" stands here for any record
that cites another. A thread, too, cites the conversation that has its id.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from s3store.collections import kinds
from s3store.collections.kinds import JournalKind, ListedJournal
from s3store.journal.recency import version_of
from s3store.names import Address, Scope
from s3store.runtime import WORKERS
from s3store.upkeep import inventory
from s3store.upkeep.notes import ExpiryState, Note, Notes, tag
from s3store.upkeep.rules import Rules
from s3store.upkeep.work import Work


def cited_kinds() -> set[str]:
    """The folders of the kinds whose records another record can keep from expiring."""
    return {folder for kind in kinds.journals() for folder in kind.cited_folders}


def _might_cite(run: ListedJournal, wanted: set[str]) -> set[str]:
    """Those of the wanted records that this one might cite, as far as a listing tells."""
    if run.kind.links:
        return wanted
    return wanted.intersection(map(tag, run.kind.namesakes_of(run.address)))


class Citations:
    """Finds which records the kept runs cite, during one pass. Records are named by their `tag`.

    `expire` is a function that expires a run, and returns whether it did.
    """

    def __init__(
        self, work: Work, notes: Notes, rules: Rules, expire: Callable[[ListedJournal], bool]
    ) -> None:
        self._work, self._notes, self._rules, self._expire = work, notes, rules, expire
        self.cited: set[str] = set()
        """The records that a kept run is known to cite, as opposed to those that one might."""

    def note(self, runs: Iterable[ListedJournal]) -> None:
        """Add what kept runs cite according to the notes. A wrong note can only spare a record."""
        known = ((run.address, note.state) for run in runs if (note := self._notes.get(run)))
        kept = (state for run, state in known if not self._rules.expiry(run, state))
        self.cited.update(link for state in kept for link in state.links)

    def spared(self, expired: Iterable[Address]) -> set[str]:
        """Those of these records that a run may still need."""
        wanted: dict[Scope, set[Address]] = defaultdict(set)
        cited = cited_kinds()
        for address in expired:
            if address.kind in cited:
                wanted[address.scope].add(address)
        # Runs come before threads, so that no thread is expired here while a run cites it.
        citing = sorted(kinds.journals(), key=lambda kind: kind.folder in cited)

        def in_scope(scope: Scope) -> set[str]:
            spared: set[str] = set()
            for kind in citing:
                if left := {tag(a) for a in wanted[scope] if a.kind in kind.cited_folders} - spared:
                    scan = partial(self._scan, scope, kind, left)
                    needed = self._work.attempt(f"{scope.prefix}heads/", scan)
                    spared |= left if needed is None else needed
            return spared

        return set().union(*self._work.engine.runtime.stream(in_scope, wanted))

    def _scan(
        self, scope: Scope, kind: JournalKind, wanted: set[str], again: bool = True
    ) -> set[str]:
        """Those of the wanted records that the scope's kept runs of one kind may cite."""
        cited: set[str] = set()
        unsure = []
        for run in inventory.heads(self._work.engine, scope, kind):
            if not _might_cite(run, wanted):
                continue
            state = self._noted_state(run)
            if state is None or self._is_expired_but_cites(run, state, wanted):
                unsure.append(run)
            else:
                cited |= self._note_cited(wanted, state)
        read = self._work.each(partial(self._cited_by, wanted), unsure)
        for run, links in zip(unsure, read, strict=True):
            cited |= _might_cite(run, wanted) if links is None else links  # None is damage.
        if again and len(unsure) > WORKERS and cited != wanted:
            # Runs may have changed during those reads. A second scan reads only those that did.
            cited |= self._scan(scope, kind, wanted, again=False)
        return cited

    def _cited_by(self, wanted: set[str], run: ListedJournal) -> set[str]:
        """Those of the wanted records that the run cites, unless it can be expired."""
        state = self._noted_state(run) or self._read(run)
        # An expired run that still cites a record is usually in another worker's shard. Delete it
        # here, or the record would have to wait for the next gc.
        if self._is_expired_but_cites(run, state, wanted):
            if self._expire(run):
                self._work.forget(run.address)
                return set()
            state = self._read(run)
        self._work.forget(run.address)
        return self._note_cited(wanted, state)

    def _note_cited(self, wanted: set[str], run: ExpiryState) -> set[str]:
        self.cited.update(links := wanted.intersection(run.links))
        return links

    def _is_expired_but_cites(
        self, run: ListedJournal, state: ExpiryState, wanted: set[str]
    ) -> bool:
        return not wanted.isdisjoint(state.links) and bool(self._rules.expiry(run.address, state))

    def _noted_state(self, run: ListedJournal) -> ExpiryState | None:
        """The run's state from the notes, if an ETag proves that the run is unchanged."""
        note = self._notes.get(run)
        return note.state if note and run.etag else None

    def _read(self, run: ListedJournal) -> ExpiryState:
        note = self._work.read(run.address, lambda view: Note.of(view, version_of(run.head)))
        self._notes.put(run.address, note)
        return note.state
