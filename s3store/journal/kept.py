"""Kept content: rows that a commit would have dropped, set aside with a reason and a time.

A kept row is an ordinary row of a section named after its reason, and it references the blob that
the original did. So sweeps spare it, copies carry it and checks verify it without knowing of it.

While a record is on hold, every commit keeps whatever it replaces or removes, in any section. A
collection need do nothing for that. It declares a `Rule` only for a section that is special.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from s3store import codec
from s3store.codec import Tree
from s3store.errors import CorruptError
from s3store.journal import documents, forms
from s3store.journal.documents import Chains, Document, Ref
from s3store.journal.draft import HOLD, Draft
from s3store.journal.head import is_trash
from s3store.journal.layer import Row
from s3store.journal.stored import BLOB, KEPT_ROW, REFERENCE
from s3store.journal.view import View

_PREFIX = "kept."
_PATCHED_FROM = 2048  # A smaller value costs less to keep whole than to patch.


@dataclass(frozen=True, slots=True)
class Rule:
    """How the rows of a section are kept, where that differs from keeping each as it is."""

    is_bookkeeping: Callable[[str], bool] = lambda key: False
    """Whether the row with this key holds nothing of a user's, and so is never kept."""
    stamps: tuple[str, ...] = ()
    """The fields that every write sets anew. A row that differs only in these has not changed."""
    minted_keys: bool = False
    """Whether the same content, when it is written again, may come under a new key."""
    complete: Callable[[View, Row], Tree] | None = None
    """A function that gives a row's whole value, if some of that lies in another section."""
    text_blobs: bool = False
    """Whether the rows' blobs are text, stored in the form of an output."""


BOOKKEEPING = Rule(is_bookkeeping=lambda key: True)
"""The rule for a section that holds only indexes, pointers or derived values."""

_PLAIN = Rule()
_rules = {documents.SECTION: BOOKKEEPING}  # A document is kept with the row that refers to it.


def declare(section: str, rule: Rule) -> str:
    """Give a rule to the sections of this name, in every kind of record. Returns the name."""
    _rules[section] = rule
    return section


def rule_of(section: str) -> Rule:
    """The rule that was declared for the section, or else the one that keeps every row."""
    return _rules.get(section, _PLAIN)


def is_kept(section: str) -> bool:
    """Whether the section holds kept content or trash, which a fork must leave behind."""
    return section.startswith(_PREFIX) or is_trash(section)


class Entry(NamedTuple):
    """One thing that was kept."""

    row: Row
    """The kept row itself. Its key is the entry's id, and its blob is the original's."""
    reason: str
    time: float
    section: str
    key: str
    value: Tree
    family: str | None
    """For a large value, an id that all its versions share. They are patches on one another."""


def keep_outgoing(draft: Draft) -> None:
    """Keep all that the draft replaces or removes, if it has a reason to. Every commit calls it."""
    if (reason := draft.keeps_for) is None:
        return
    before = View(draft.head, draft.segments)
    for name, section in draft.edited().items():
        if is_kept(name) or (rule := rule_of(name)) is BOOKKEEPING:
            continue
        removed = []
        for old in section.outgoing(before[name]):
            # A blob that is still referenced has only moved, as to an artifact's earlier versions.
            if rule.is_bookkeeping(old.key) or any(draft.counts[b] >= 0 for b in old.objects):
                continue
            if (new := section.get(old.key)) is None:
                removed.append(old)
            elif _content(before, rule, old) != _content(draft, rule, new):
                _add_version(draft, reason, name, old)
        if rule.complete is None and (section.cleared or len(removed) > 1):
            _add_distinct(draft, reason, name, removed)
        else:
            for old in removed:
                _add_version(draft, reason, name, old)


def set_aside(draft: Draft, section: str, reason: str, start: int = 0) -> None:
    """Take out the rows from position `start`, and keep them for this reason.

    A row that is kept already, with the same key and content, only moves to the end.
    """
    kept, rule, taken = draft[_PREFIX + reason], rule_of(section), draft[section].rows(start)
    rows = {_digest(section, r.key, _content(draft, rule, r)): r for r in taken}
    kept.look_up(rows, values=False)
    for id, row in rows.items():
        kept.delete(id)
        _append(draft, reason, id, section, row, b'"value":%b' % row.value)
    if not start:
        draft[section].clear(keep=False)
        return
    draft[section].look_up((row.key for row in taken), values=False)
    for row in reversed(taken):
        draft[section].delete(row.key)


def drop(draft: Draft, reason: str) -> int:
    """Delete all that was kept for this reason. Returns how many entries that was."""
    count = len(draft[_PREFIX + reason])
    for name in (_PREFIX + reason, *_patch_sections(reason)):
        draft[name].clear()
    return count


def forget(draft: Draft, reason: str, section: str, key: str) -> list[Entry]:
    """Delete what `set_aside` has kept of one key, and return it. A hold goes on keeping it."""
    found = [e for e in entries(draft, reason) if (e.section, e.key) == (section, key)]
    for entry in found:
        draft[_PREFIX + reason].delete(entry.row.key)
        if draft.hold:
            draft[_PREFIX + HOLD].put(entry.row.key, entry.row.value, entry.row.objects)
    return found


def reasons(view: View) -> list[str]:
    """The reasons for which the record keeps, or once kept, anything."""
    names = (name.removeprefix(_PREFIX) for name in view.head.sections if name.startswith(_PREFIX))
    return [name for name in names if "." not in name]


def entries(view: View, reason: str) -> list[Entry]:
    """All that is kept for this reason, in the order of keeping."""
    return [*_entries(view, reason, view[_PREFIX + reason].rows())]


def find(view: View, id: str) -> Entry | None:
    """The entry with this id, whatever its reason."""
    for reason in reasons(view):
        if row := view[_PREFIX + reason].get(id):
            return next(_entries(view, reason, [row]))
    return None


def _entries(view: View, reason: str, rows: Sequence[Row]) -> Iterator[Entry]:
    key = view.address.head
    trees = [KEPT_ROW.parse(key, row.value) for row in rows]
    checked = [KEPT_ROW.unpack(key, tree, skip="value") for tree in trees]
    if not all("ref" in fields or "value" in fields for fields in checked):
        raise CorruptError(key, "a kept row has no value")
    built: Iterator[Tree] = iter(())
    if refs := [Ref(*fields["ref"]) for fields in checked if "ref" in fields]:
        chains = Chains.covering(view, refs, _patch_sections(reason)[0])
        built = chains.build_each(ref.position for ref in refs)
    for row, tree, fields in zip(rows, trees, checked, strict=True):
        value = next(built) if "ref" in fields else tree["value"]
        place = fields["section"], fields["key"]
        family = _family(*place) if "ref" in fields else None
        yield Entry(row, reason, fields["kept"], *place, value, family)


def _family(section: str, key: str) -> str:
    # Rows with content in another section, such as checkpoints, resemble one another whatever their
    # keys, so each is a patch on the last.
    return _digest(section, "" if rule_of(section).complete else key)


def _add_version(draft: Draft, reason: str, section: str, row: Row) -> None:
    """Keep one row. A large value is a patch on the last that was kept of its key.

    So a value that grows, and is written whole each time, costs only what it grew by.
    """
    rule, line = rule_of(section), row.value
    if rule.complete:
        whole = rule.complete(View(draft.head, draft.segments), row)
        line = forms.dump(draft.address.head, whole)
    body, tree = b'"value":%b' % line, forms.VALUE.parse(draft.address.head, line)
    if len(line) >= _PATCHED_FROM:
        patches, latest = _patch_sections(reason)
        last = draft[latest].get(family := _family(section, row.key))
        parent = last and Ref(*REFERENCE.load(draft.address.head, last.value))
        ref = documents.save(draft, Document(tree, line), parent, patches)
        body = b'"ref":%b' % draft[latest].put(family, codec.dumps([*ref])).value
    _append(draft, reason, draft.segments.client.runtime.token(), section, row, body)


def _add_distinct(draft: Draft, reason: str, section: str, rows: Sequence[Row]) -> None:
    """Keep rows that are removed together, except those that an earlier rewrite has kept.

    Where keys are made up anew, a row is known by its content and by that of the row before it, so
    that the same short answer to two questions is kept twice.
    """
    kept, rule = draft[_PREFIX + reason], rule_of(section)
    seen: Counter[str] = Counter()
    by_id, previous = {}, b""
    for row in rows:
        content = _content(draft, rule, row)
        likeness = _digest(section, previous if rule.minted_keys else row.key, content)
        seen[likeness] += 1
        by_id[_digest(likeness, str(seen[likeness]))], previous = row, content
    kept.look_up(by_id, values=False)
    for id, row in by_id.items():
        if kept.find(id) is None:
            _append(draft, reason, id, section, row, b'"value":%b' % row.value)


def _append(draft: Draft, reason: str, id: str, section: str, row: Row, body: bytes) -> None:
    fields = {"kept": draft.written, "section": section, "key": row.key}
    if row.objects:
        fields |= BLOB.load(draft.address.head, row.value)
    draft[_PREFIX + reason].append(id, b"%b,%b}" % (codec.dumps(fields)[:-1], body), row.objects)


def _content(view: View, rule: Rule, row: Row) -> bytes:
    """The row's value without its stamps."""
    key = view.address.head
    tree = rule.complete(view, row) if rule.complete else forms.VALUE.parse(key, row.value)
    if not rule.stamps:
        return forms.dump(key, tree) if rule.complete else row.value
    fields = forms.OBJECT.check(key, tree)
    return forms.dump(key, {name: fields[name] for name in fields if name not in rule.stamps})


def _digest(*parts: str | bytes) -> str:
    encoded = (p.encode(errors="surrogatepass") if isinstance(p, str) else p for p in parts)
    return hashlib.sha256(b"".join(b"%d:%b" % (len(p), p) for p in encoded)).hexdigest()[:24]


def _patch_sections(reason: str) -> tuple[str, str]:
    """The section of large values, and the one that names the last of them for each key."""
    return f"{_PREFIX}{reason}.documents", f"{_PREFIX}{reason}.latest"
