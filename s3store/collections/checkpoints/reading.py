"""What a reader gets of a thread, and putting it together in few trips."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from operator import call
from typing import Any

from s3store.cache import cached_property
from s3store.codec import Tree
from s3store.collections.checkpoints import ancestry, attempts, pending, sharing
from s3store.collections.checkpoints.ancestry import SECTION, Outline
from s3store.collections.checkpoints.attempts import Attempt
from s3store.errors import NotFoundError
from s3store.journal import documents, forms
from s3store.journal.documents import Chains, Ref
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.units import moment

_FIRST_BATCH, _READ_BATCH, _BUILD_BATCH = 128, 500, 32


@dataclass(frozen=True)
class Checkpoint:
    """One saved state of a thread. Its `id` is unique within its `namespace`.

    Attributes:
        parent: The id of the checkpoint that it follows, in the same namespace.
        writes: Its pending writes, by key.
        logs: How many entries it holds of each log.
        revision: Differs for every save, also of the same id.
        attempts: The tentative writes to its thread, other than those of the writer that read it.
    """

    thread_id: str
    id: str
    namespace: str
    parent: str | None
    metadata: dict[str, Any]
    writes: dict[Any, Any]
    logs: dict[str, int]
    revision: str
    created_at: datetime
    attempts: list[Attempt]
    _document: documents.Held = field(repr=False)
    _key: str = field(repr=False, compare=False)

    @cached_property
    def state(self) -> Any:
        """The caller's own copy, made when it is first asked for."""
        return forms.VALUE.unpack(self._key, self._document.tree)


@dataclass(frozen=True, slots=True)
class Thread:
    """The summary of a thread. `checkpoint_count` covers all of its namespaces.

    Attributes:
        framework: The label that the first save with a `framework=` gave it.
    """

    id: str
    checkpoint_count: int
    created_at: datetime
    updated_at: datetime
    framework: str | None = None


def thread(view: View, updated: float) -> Thread:
    """The summary of a thread that was last written at this time."""
    times = moment(view.facts["created"]), moment(updated)
    return Thread(view.id, len(view[SECTION]), *times, view.facts.get("framework"))


def checkpoint(
    view: View, outline: Outline, state: Tree, writes: dict[Any, Any], others: list[Attempt]
) -> Checkpoint:
    """A checkpoint as users see it. `others` are the attempts of the other writers."""
    return Checkpoint(
        thread_id=view.id,
        id=outline.id,
        namespace=outline.namespace,
        parent=outline.parent,
        metadata=outline.metadata,
        writes=writes,
        logs=outline.logs,
        revision=outline.ref.key,
        created_at=moment(outline.created),
        attempts=others,
        _document=documents.hold(view, outline.ref, state),
        _key=view.address.head,
    )


def one(view: View, namespace: str, id: str | None, token: str | None) -> Checkpoint:
    """That checkpoint or the latest, as the writer with this token sees it."""
    view.require()
    found = (id, None) if id else ancestry.latest(view, namespace)
    if found is None:
        raise NotFoundError(f"The {view.address} has no checkpoint in {namespace!r}.")
    wanted, ref = found
    # The head says where all of the latest checkpoint lies, so one trip fetches it.
    outline, lines, state, others = together(
        view,
        lambda: Outline.of(view, ancestry.find(view, namespace, wanted)),
        lambda: pending.read(view, [key := ancestry.key(namespace, wanted)])[key],
        lambda: ref and documents.load(view, ref),
        lambda: attempts.read(view),
    )
    state = state if ref else documents.load(view, outline.ref)
    writes = pending.values(view, lines)
    if own := others.pop(token, None):
        writes |= own.writes.get((namespace, wanted), {})
    return checkpoint(view, outline, state, writes, [*others.values()])


def history(
    journal: Journal,
    namespace: str | None,
    start: Callable[[View], Row | None],
    limit: int | None = None,
    *,
    inclusive: bool = False,
    by_id: bool = False,
) -> Iterator[tuple[int, Checkpoint]]:
    """The checkpoints before the row that `start` finds, newest first, each with its position."""
    stop: Row | None = None
    created, batch = None, min(limit or _FIRST_BATCH, _READ_BATCH)

    def reader(view: View) -> tuple[View, list[Row], Iterator[tuple[int, Checkpoint]]]:
        view.require()
        if created not in (None, view.facts["created"]):
            raise NotFoundError(f"The {view.address} was deleted while its history was read.")
        bound = stop or start(view)
        rows = ancestry.before(view, bound, batch, by_id=by_id)
        if inclusive and bound and not stop:
            rows.insert(0, bound)
        outlines = {row.position: Outline.of(view, row) for row in rows}
        positions = [p for p, o in outlines.items() if namespace in (None, o.namespace)][:limit]
        built = _assemble(view, [outlines[position] for position in positions])
        return view, rows, zip(positions, built, strict=True)

    while limit != 0:
        view, rows, found = journal.read(reader)
        for item in found:
            limit = limit and limit - 1
            yield item
        if len(rows) < batch:
            return
        stop, created, batch = rows[-1], view.facts["created"], _READ_BATCH


def read_ahead(view: View, count: int) -> None:
    """Cache about what the last `count` checkpoints need, in one trip, before a walk back.

    `history` would take two trips for each of its batches. It reads a whole batch past what is
    wanted, and a patch needs the states before it, so this adds a margin.
    """

    def last_of(name: str) -> None:
        section = view[name]
        share = min((count + 3 * _FIRST_BATCH) / max(len(view[SECTION]), 1), 1)
        section.rows(section.end - math.ceil(len(section) * share))

    if count and view.sealed and view.segments.cache.capacity:
        sections = SECTION, pending.SECTION, documents.SECTION
        together(view, *(partial(last_of, name) for name in sections))


def together(view: View, *reads: Callable[[], Any]) -> list[Any]:
    """Make the reads in one trip."""
    if view.sealed:
        return view.segments.client.runtime.map(call, reads)
    return [read() for read in reads]


def _assemble(view: View, outlines: Sequence[Outline]) -> Iterator[Checkpoint]:
    """Read all that the checkpoints need now, and build their states only as they are wanted."""
    if not outlines:
        return iter(())
    others, lines, chains = together(
        view,
        lambda: [*attempts.read(view).values()],
        partial(pending.read, view, [outline.key for outline in outlines]),
        partial(Chains.covering, view, [outline.ref for outline in outlines]),
    )

    def states_of(some: Sequence[Outline]) -> list[Ref]:
        lenders = (sharing.lender(view, line) for r in some for line in lines[r.key].values())
        return [*(outline.ref for outline in some), *filter(None, lenders)]

    if not chains.covers(needed := states_of(outlines)):
        chains = Chains.covering(view, needed)

    def build(some: Sequence[Outline]) -> Iterator[Checkpoint]:
        positions = sorted({ref.position for ref in states_of(some)})
        trees = dict(zip(positions, chains.build_each(positions), strict=True))
        for outline in some:
            writes = pending.values(view, lines[outline.key], lambda ref: trees[ref.position])
            yield checkpoint(view, outline, trees[outline.ref.position], writes, others)

    starts = range(0, len(outlines), _BUILD_BATCH)
    return (each for start in starts for each in build(outlines[start : start + _BUILD_BATCH]))
