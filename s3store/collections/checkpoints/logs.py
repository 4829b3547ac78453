"""A thread's logs: lists that only grow. Each checkpoint holds a log's first entries.

A log is a header row and a row for each entry. One that branches from another shares that one's
first entries, and stores only its own. So does a new log that happens to start like another, as a
subgraph's copy of its parent's transcript does.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from pydantic import StrictStr

from s3store import codec
from s3store.collections.checkpoints import lenders
from s3store.errors import ConflictError, CorruptError, InvalidValueError, NotFoundError
from s3store.journal import forms
from s3store.journal.draft import Draft
from s3store.journal.forms import Count, Form
from s3store.journal.section import Section
from s3store.journal.view import View

SECTION = "logs"
_ENTRIES_REPEATED = 4
"""A new log that has more entries than this beyond those that it shares becomes the lender for
later logs, so that they need not store those entries again."""
_HEADER = Form("a log's header", tuple[StrictStr | None, Count])


class LogTakenError(ConflictError):
    """Another checkpoint has added entries at that place. Branch the log to go on."""


class LogWrite(NamedTuple):
    """What a checkpoint holds of a log: its first `start` entries, and then the new `entries`.

    Attributes:
        source: If the log is new, the log that its first `start` entries come from.
    """

    start: int = 0
    entries: Sequence[Any] = ()
    source: str | None = None

    @property
    def end(self) -> int:
        """How many entries the checkpoint holds in all."""
        return self.start + len(self.entries)


class _Header(NamedTuple):
    position: int
    source: str | None
    start: int


def extend(draft: Draft, namespace: str, name: str, write: LogWrite, *, again: bool) -> None:
    """Add the encoded entries. With `again`, they may be there already."""
    head, section, key = draft.address.head, draft[SECTION], _key(namespace, name)
    new = section.find(key) is None
    basis = write.source if new else name
    if write.start and not (basis and _reaches(head, section, _key(namespace, basis), write.start)):
        raise InvalidValueError(
            f"The log {basis or name!r} of the {draft.address} has no entry {write.start}."
        )
    if new:
        source = _key(namespace, basis) if basis and write.start else None
        if write.entries and not write.start:
            source, write = _borrow(draft, key, write.entries)
        # Name the log that stores the last shared entry, so that `start` decreases along a chain of
        # sources.
        while source and (header := _header(head, section, source)).start >= write.start:
            source = header.source
        section.append(key, codec.dumps([source, write.start]))
    keys = [f"{key}\t{number + 1}" for number in range(write.start, write.end)]
    if keys and not new and _reaches(head, section, key, write.start + 1):
        if again and _lines(draft, key)[write.start : write.end] == [*write.entries]:
            return
        raise LogTakenError(
            f"The log {name!r} of the {draft.address} already has an entry {write.start + 1}. "
            "This write was refused; branch the log."
        )
    for entry_key, entry in zip(keys, write.entries, strict=True):
        section.append(entry_key, entry)


def read(view: View, namespace: str, name: str) -> list[Any]:
    """All entries of a log."""
    if view[SECTION].find(key := _key(namespace, name)) is None:
        raise NotFoundError(f"The {view.address} has no log {name!r}.")
    return [forms.VALUE.load(view.address.head, line) for line in _lines(view, key)]


def keep_only(draft: Draft, wanted: Iterable[tuple[str, str, int]]) -> None:
    """Keep only the first entries of these logs, each given as a namespace, a name and a length."""
    head, section = draft.address.head, draft[SECTION]
    beginnings = [(_key(namespace, name), end) for namespace, name, end in wanted]
    lengths = _needed(head, section, beginnings)
    lenders.keep_only_logs(draft, lengths)
    for row in section.rows(values=False):
        log, number = _parse_key(head, row.key)
        if number > lengths.get(log, -1):
            section.delete(row.key)


def _borrow(draft: Draft, key: str, entries: Sequence[bytes]) -> tuple[str | None, LogWrite]:
    """The log that starts with the most of a new log's entries, and what is left to write."""
    source = lenders.find_log(draft, entries[0])
    theirs = _lines(draft, source) if source and draft[SECTION].find(source) else []
    shared = len([*takewhile(bool, map(bytes.__eq__, entries, theirs))])
    if not shared or len(entries) - shared > _ENTRIES_REPEATED:
        lenders.note_log(draft, entries[0], key)
    return source if shared else None, LogWrite(shared, entries[shared:])


def _lines(view: View, key: str) -> list[bytes]:
    head, section = view.address.head, view[SECTION]
    lengths = _needed(head, section, [(key, section.end)])
    entries = {}
    for row in section.rows(min(_header(head, section, key).position for key in lengths)):
        log, number = _parse_key(head, row.key)
        if number and number <= lengths.get(log, 0):
            entries[number] = row.value
    return [entries[number] for number in sorted(entries)]


def _needed(head: str, section: Section, beginnings: list[tuple[str, int]]) -> dict[str, int]:
    """How many entries of each log are needed by these `(key, length)` pairs, sources included."""
    lengths: dict[str, int] = {}
    while beginnings:
        key, end = beginnings.pop()
        if end > lengths.get(key, -1):
            lengths[key] = end
            if (header := _header(head, section, key)).source:
                beginnings.append((header.source, header.start))
    return lengths


def _reaches(head: str, section: Section, key: str, number: int) -> bool:
    """Whether the log has at least this many entries, counting those that it shares."""
    if section.find(f"{key}\t{number}"):
        return True
    return section.find(key) is not None and number <= _header(head, section, key).start


def _header(head: str, section: Section, key: str) -> _Header:
    if (row := section.get(key)) is None:
        raise CorruptError(head, "a log that it refers to is missing")
    header = _Header(row.position, *_HEADER.load(head, row.value))
    if (
        header.source
        and (source := section.find(header.source))
        and source.position >= row.position
    ):
        # Otherwise, following the sources might never end.
        raise CorruptError(head, "a log comes before its source")
    return header


def _parse_key(head: str, key: str) -> tuple[str, int]:
    """The key of a row's log, and the number of its entry, which is 0 for the header."""
    log, _, number = key.partition("\t")
    if number and not (number.isdecimal() and len(number) < 20):
        raise CorruptError(head, "a log's entry has no number")
    return log, int(number or 0)


def _key(namespace: str, name: str) -> str:
    return codec.dumps([namespace, name]).decode()
