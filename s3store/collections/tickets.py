"""Tickets: how a write to one record carries a change to a store along with it.

One commit changes one record, so such a change takes three steps.

1. `issue` takes the store's next ticket.
2. The other record's commit notes an `Intent`: the ticket, a key and a value.
3. `apply` writes the value, unless that key has since been written under a later ticket.

Anyone who finds the intent may repeat step 3, at any time. Tickets come from the store's own
commits, so no clock decides which value is the newer. A store that is deleted and written again
begins a new series of tickets, which makes the intents of the old series void.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from s3store import codec
from s3store.collections._transaction import ITEMS, when_unlocked
from s3store.collections.stores import Store
from s3store.journal import forms, kept
from s3store.journal.draft import Draft
from s3store.journal.view import View

_APPLIED = kept.declare("tickets", kept.BOOKKEEPING)


class Intent(NamedTuple):
    """A value for one key of a store, with the series and the number of its ticket."""

    key: str
    series: str
    number: int
    value: Any


class Reading(NamedTuple):
    """A store as of one commit."""

    items: dict[str, Any]
    series: str | None
    applied: dict[str, int]
    """The number of the ticket under which each key was last written."""

    def lacks(self, intent: Intent) -> bool:
        """Whether the intent may still have to be applied, as far as this reading shows."""
        return intent.series != self.series or intent.number > self.applied.get(intent.key, 0)

    def after(self, intents: Iterable[Intent]) -> dict[str, Any]:
        """The items as they will be once the intents are applied."""
        due = [i for i in intents if i.series == self.series and self.lacks(i)]
        return self.items | {i.key: i.value for i in sorted(due, key=lambda i: i.number)}


class Tickets:
    """Orders the writes to one reserved store."""

    def __init__(self, store: Store) -> None:
        self._journal = store._journal

    def issue(self, *, create: bool) -> tuple[str, int]:
        """Take the next ticket, as its series and its number.

        Without `create`, a store that does not exist raises `NotFoundError`.
        """
        series = self._journal.engine.runtime.token()

        def change(draft: Draft) -> tuple[str, int]:
            if not create:
                draft.require()
            draft.facts.setdefault("created", draft.now())
            draft.facts["issued"] = draft.facts.get("issued", 0) + 1
            return draft.facts.setdefault("series", series), draft.facts["issued"]

        return when_unlocked(self._journal, change)

    def apply(self, intents: Iterable[Intent]) -> None:
        """Write those of the intents that are neither void nor superseded, in one commit."""
        encoded = [(intent, codec.dumps(intent.value)) for intent in intents]

        def change(draft: Draft) -> None:
            for (key, series, number, _), value in encoded:
                last = draft[_APPLIED].get(key)
                due = last is None or number > forms.COUNT.load(draft.address.head, last.value)
                if due and series == draft.facts.get("series"):
                    draft[ITEMS].put(key, value)
                    draft[_APPLIED].put(key, codec.dumps(number))
                    # A backup may have copied the store before it gave out this ticket.
                    draft.facts["issued"] = max(draft.facts.get("issued", 0), number)

        when_unlocked(self._journal, change)

    def read(self) -> Reading:
        """The store's items, and which tickets they reflect."""

        def reader(view: View) -> Reading:
            head = view.address.head
            items = {row.key: forms.VALUE.load(head, row.value) for row in view[ITEMS].rows()}
            applied = {row.key: forms.COUNT.load(head, row.value) for row in view[_APPLIED].rows()}
            return Reading(items, view.facts.get("series"), applied)

        return self._journal.read(reader)
