"""Copying a thread, or one line of it, into a new one."""

from collections.abc import Iterator
from contextlib import contextmanager

from s3store.collections.checkpoints import ancestry, attempts, pruning, reading
from s3store.collections.checkpoints.reading import Thread
from s3store.errors import ConflictError, CorruptError
from s3store.journal import kept
from s3store.journal.draft import Draft
from s3store.journal.head import IMPORTED, ORIGIN
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Address


def fork(source: View, target: Journal, namespace: str, at: str | None) -> Thread:
    """Commit a copy of the whole source, or only of checkpoint `at` and its ancestors."""
    source.require()
    ancestry.outlines(source)  # A damaged checkpoint is not copied.
    tip = ancestry.find(source, namespace, at) if at else None
    sections = {
        name: (source[name].rows(), source[name].end)
        for name in source.head.sections
        if not kept.is_kept(name) and name not in (attempts.SECTION, IMPORTED)
    }

    @_blaming(source, target.address)
    def change(draft: Draft) -> Thread:
        if draft.head.facts:
            raise ConflictError(f"The {draft.address} exists. Fork under another id.")
        for name, (rows, end) in sections.items():
            draft[name].restore(rows, end)
        draft.facts = source.facts | {"created": draft.written, "version": draft.next_version(0)}
        draft.facts.pop(ORIGIN, None)  # The fork was first written here.
        if tip:
            tips = [ancestry.put_last(draft, tip.key, tip.value)]
            outlines = ancestry.outlines(draft)
            pruning.keep_only(
                draft, outlines, pruning.with_ancestors(outlines, tips, lambda _: True)
            )
        pruning.drop_replaced(draft)
        return reading.thread(draft, draft.written)

    return target.commit(change)


@contextmanager
def _blaming(source: View, fork: Address) -> Iterator[None]:
    """Report damage to the rows that a fork has just taken from its source as the source's."""
    try:
        yield
    except CorruptError as damage:
        if damage.key != fork.head:
            raise
        raise CorruptError(source.address.head, damage.reason) from None
