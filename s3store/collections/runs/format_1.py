"""Finding the runs that 0.1.0 saved last, by their links or their last change of state.

Such a run has markers only for its state and in the index `all`, which no later release adds to.
It cannot be given more, because each write by 0.1.0 would drop them. So a listing reads the runs in
`all`, unless `gc` has left hints with their traits. A hint only proposes a run: its head decides.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TypeAlias, TypeVar

from s3store import names
from s3store.buckets.base import PAGE
from s3store.collections.runs.indexes import FORMAT_1, Filter, Traits, state_changed
from s3store.collections.runs.models import RunState
from s3store.errors import CorruptError
from s3store.journal import hints, listing, recency
from s3store.journal.engine import Engine
from s3store.journal.forms import Array, Form, Time
from s3store.journal.journal import Journal
from s3store.journal.listing import Candidate
from s3store.journal.view import View

T = TypeVar("T")

_RUNS = "runs"
_OVERLAP = 100
"""After this many runs in a row that have hints, the older ones are taken to have them too."""
_ACTIVE = 7 * 86_400
"""For this long after its last write, 0.1.0 is expected to go on with an unfinished run."""


_Hint: TypeAlias = Array[tuple[str, Time, Time, Time, str, str, str]]
"""The `hint_name` of a head, until when its run counts as active, and then the run's `Traits`."""
_HINTS: Form[dict[str, _Hint]] = Form("a hint", dict[str, _Hint])
"""The hints of one scope, by the slug of each run."""


def candidates(engine: Engine, scope: names.Scope, wanted: Filter) -> Iterator[Candidate]:
    """The runs of 0.1.0 that the filter may admit. With fresh hints this takes one trip."""
    fetch_hints = engine.runtime.start(lambda: hints.read(engine, scope.order_hints(_RUNS), _HINTS))
    marked = listing.markers(engine, scope, _RUNS, FORMAT_1, batch=_OVERLAP)
    first, known = list(islice(marked, 1)), fetch_hints()
    if not first:
        return

    def at(rank: str, slug: str) -> Candidate:
        return Candidate(f"{rank}~{slug}", names.Address(scope, _RUNS, slug), marked=False)

    def proposed(slug: str, run: Traits | None) -> Candidate | None:
        return at(wanted.rank(run), slug) if run and wanted.admits(run) else None

    def read(slug: str) -> Candidate | None:
        try:
            return proposed(slug, _read(engine, scope, slug, wanted.traits))
        except CorruptError:  # It might belong, so it goes first, where the page reports it.
            return at(names.rank(0), slug)

    # An active run is read despite its hint, since its state may have changed.
    now = engine.client.now()
    active = {slug for slug, (_, active_until, *_) in known.items() if active_until > now}
    if not wanted.state and wanted.changed_since is None:
        active.clear()
    hinted = (proposed(slug, Traits(*known[slug][2:])) for slug in known.keys() - active)
    unknown = active | set(_without_hints(chain(first, marked), known))
    yield from filter(None, chain(hinted, engine.runtime.stream(read, sorted(unknown))))


def write_hints(engine: Engine, scope: names.Scope) -> None:
    """Bring the hints up to date, reading only the runs of 0.1.0 that are new or have changed."""
    heads, old = recency.live_heads(engine, scope, _RUNS, _HINTS)
    versions = {entry.key.rpartition("/")[2]: recency.hint_name(entry) for entry in heads}
    marked = listing.markers(engine, scope, _RUNS, FORMAT_1, batch=PAGE)
    slugs = sorted({candidate.address.slug for candidate in marked} & versions.keys())

    def hint(slug: str) -> _Hint | None:
        def reader(view: View) -> _Hint:
            run = Traits.of(view.facts, state_changed(view))
            active_until = 0.0 if RunState(run.state).finished else view.head.written + _ACTIVE
            return versions[slug], active_until, *run

        if slug in old and old[slug][0] == versions[slug]:
            return old[slug]
        with suppress(CorruptError):
            return _read(engine, scope, slug, reader)
        return None

    new = {s: h for s, h in zip(slugs, engine.runtime.stream(hint, slugs), strict=True) if h}
    if new != old:
        hints.write(engine, scope.order_hints(_RUNS), new)


def _without_hints(marked: Iterable[Candidate], known: Container[str]) -> Iterator[str]:
    """The slugs of the runs that have been created since the hints were written."""
    in_a_row = 0
    for candidate in marked:
        in_a_row = in_a_row + 1 if candidate.address.slug in known else 0
        if in_a_row == _OVERLAP:
            return
        if not in_a_row:
            yield candidate.address.slug


def _read(engine: Engine, scope: names.Scope, slug: str, reader: Callable[[View], T]) -> T | None:
    """Apply `reader` to the run, unless it has been deleted or saved by a later release."""
    journal = Journal(engine, names.Address(scope, _RUNS, slug))
    return journal.read(lambda view: reader(view) if FORMAT_1 in view.head.marks else None)
