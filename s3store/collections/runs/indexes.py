"""The listings that a run appears in, and the one that answers each filter.

| Index | Holds the runs | Ranked by |
|---|---|---|
| `created` | All of them, but for those in `all` | Creation |
| `all` | That 0.1.0 saved last. Of the indexes below, they are only in the first. | Creation |
| `failed`, and so on | In that state | Creation |
| `became-failed`, and so on | In that state | The last change of state |
| `conversation-DIGEST`, `parent-DIGEST` | With that link | Creation |
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from s3store import names
from s3store.collections.runs.models import RunState
from s3store.journal.documents import Chains, count
from s3store.journal.forms import Fields, Form, Time
from s3store.journal.view import View

FORMAT_1 = "all"
_CREATED = "created"


class _Save(Fields):
    state: str
    updated: Time


_SAVE = Form("a run", _Save)


class Traits(NamedTuple):
    """All that decides which listings have a run, and where."""

    created: float
    changed: float
    """When the run entered its state."""
    state: str
    conversation: str
    parent: str
    """This link and the one above are each a `link_digest`."""

    @classmethod
    def of(cls, facts: Mapping[str, Any], changed: float) -> Self:
        """The traits of a run with these facts, which entered its state at that time."""
        links = link_digest(facts["conversation_id"]), link_digest(facts["parent_id"])
        return cls(facts["created"], changed, facts["state"], *links)

    def ranks(self) -> dict[str, str]:
        """The run's rank in each index that has it."""
        created, changed = (names.rank(t, newest_first=True) for t in (self.created, self.changed))
        indexes = [_CREATED, self.state.lower(), *_link_indexes(self.conversation, self.parent)]
        return dict.fromkeys(indexes, created) | {_became(self.state): changed}


class Filter(NamedTuple):
    """Which runs a listing is to have. An empty or zero field lets all of them through."""

    state: str
    conversation: str
    parent: str
    since: float
    changed_since: float | None

    @property
    def linked(self) -> bool:
        """Whether it asks for the runs of one conversation or one parent."""
        return bool(self.conversation or self.parent)

    @property
    def by_change(self) -> bool:
        """Whether the listing is in the order of the last change of state, and not of creation."""
        return self.changed_since is not None and not self.linked

    @property
    def indexes(self) -> list[str]:
        """The narrowest indexes that between them have every wanted run."""
        if self.linked:
            return _link_indexes(self.conversation, self.parent)[-1:]
        if self.by_change:
            return [_became(state) for state in RunState if self.state in ("", state)]
        return [self.state.lower()] if self.state else [_CREATED, FORMAT_1]

    def rank(self, run: Traits) -> str:
        """Where the run stands in this listing."""
        return names.rank(run.changed if self.by_change else run.created, newest_first=True)

    @property
    def last_rank(self) -> str:
        """The rank at which this listing ends."""
        time = self.changed_since if self.by_change else self.since
        return names.rank(time or 0, newest_first=True)

    def traits(self, view: View) -> Traits:
        """The run's traits, as far as this filter looks at them."""
        return Traits.of(view.facts, 0 if self.changed_since is None else state_changed(view))

    def admits(self, run: Traits) -> bool:
        """Whether the run is wanted. Times are compared as users see them, to the microsecond."""
        return (
            self.state in ("", run.state)
            and self.conversation in ("", run.conversation)
            and self.parent in ("", run.parent)
            and names.rank(run.created) >= names.rank(self.since)
            and names.rank(run.changed) >= names.rank(self.changed_since or 0)
        )


def link_digest(id: str | None) -> str:
    """How the id of a linked record stands in the name of an index. Empty for no link."""
    return "" if id is None else names.digest(id)[1:33]


def state_changed(view: View) -> float:
    """When the run entered its state. Format 1 has no fact for it, so its saves are searched."""
    if "changed" in view.facts:
        return float(view.facts["changed"])
    entered, stop, step = view.facts["created"], count(view), 4
    while stop:
        positions = range(max(stop - step, 0), stop)
        trees = Chains.reaching(view, positions.start, stop).build_each(positions)
        for save in reversed([_SAVE.check(view.address.head, tree) for tree in trees]):
            if save["state"] != view.facts["state"]:
                return float(entered)
            entered = save["updated"]
        stop, step = positions.start, 4 * step
    return float(view.facts["created"])


def _became(state: str) -> str:
    return f"became-{state.lower()}"


def _link_indexes(conversation: str, parent: str) -> list[str]:
    links = {"conversation": conversation, "parent": parent}
    return [f"{name}-{digest}" for name, digest in links.items() if digest]
