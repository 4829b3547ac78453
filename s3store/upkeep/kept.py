"""Kept content as users read it: what a hold or a rewind saved from being dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from s3store import filenames
from s3store.cache import cached_property
from s3store.codec import Tree
from s3store.collections.outputs import text_of
from s3store.errors import InvalidValueError, NotFoundError
from s3store.journal import forms, kept
from s3store.journal.blobs import Blob
from s3store.journal.view import View
from s3store.units import moment


@dataclass(frozen=True)
class Kept:
    """Something that a write replaced or removed, and that its record still keeps.

    Attributes:
        id: Names this item to `retention.kept_bytes` and `retention.kept_file`.
        reason: `hold`, or `rewind` for a message that `conversations.rewind` took out.
        kept_at: When it was replaced or removed.
        section: The part of the record that it was in, such as `messages`, `artifacts` or `items`.
        key: Its id, name or key there.
        size: The bytes of an artifact or an output. None for anything else.
    """

    id: str
    reason: str
    kept_at: datetime
    section: str
    key: str
    size: int | None
    _tree: Tree = field(repr=False)
    _head: str = field(repr=False, compare=False)
    _family: str | None = field(repr=False, compare=False)

    @cached_property
    def value(self) -> Any:
        """What it held. For an artifact or an output, that is all but the bytes."""
        return forms.VALUE.unpack(self._head, self._tree)

    @property
    def dated_value(self) -> Any:
        """`value` for people to read: the times that the archive noted in it are datetimes."""
        # Only a section with stamps wraps the user's data in fields of the archive's own.
        if not (kept.rule_of(self.section).stamps and isinstance(self.value, dict)):
            return self.value
        times = {name: self.value.get(name) for name in ("created", "updated", "saved")}
        return self.value | {name: moment(at) for name, at in times.items() if type(at) is float}

    @property
    def label(self) -> str:
        """What to call it in a listing: an artifact's filename, and otherwise the key."""
        return self.key if self.size is None else filenames.filename_of(self.key, self.value)


def items(view: View) -> list[Kept]:
    """All that the record keeps, in the order in which it was replaced or removed."""
    view.require()
    entries = [entry for reason in kept.reasons(view) for entry in kept.entries(view, reason)]
    return [_item(view, entry) for entry in sorted(entries, key=lambda entry: entry.time)]


def superseded(some: Sequence[Kept], times: int) -> set[str]:
    """The ids of the versions of large values that at least `times` later versions follow."""
    later, found = Counter[str](), set()
    for item in reversed(some):
        if item._family:
            if later[item._family] >= times:
                found.add(item.id)
            later[item._family] += 1
    return found


def content(view: View, id: str) -> tuple[Kept, Iterator[bytes]]:
    """A kept artifact or output, and its bytes, which are fetched as they are wanted."""
    view.require()
    if (entry := kept.find(view, id)) is None:
        raise NotFoundError(f"The {view.address} keeps nothing with the id {id!r}.")
    if not entry.row.objects:
        raise InvalidValueError(
            f"The kept item {id} is no artifact or output, so it has no bytes. Read its value."
        )
    blob = Blob(view, entry.row)
    is_text = kept.rule_of(entry.section).text_blobs
    return _item(view, entry), text_of(blob) if is_text else blob.chunks()


def _item(view: View, entry: kept.Entry) -> Kept:
    size = None
    if entry.row.objects:
        field = "text_size" if kept.rule_of(entry.section).text_blobs else "size"
        described = forms.OBJECT.check(view.address.head, entry.value)
        size = forms.COUNT.check(view.address.head, described.get(field))
    return Kept(
        id=entry.row.key,
        reason=entry.reason,
        kept_at=moment(entry.time),
        section=entry.section,
        key=entry.key,
        size=size,
        _tree=entry.value,
        _head=view.address.head,
        _family=entry.family,
    )
