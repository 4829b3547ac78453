"""Tool outputs that are too long for a model's context, kept whole and read in pieces.

An output that a conversation or a run owns is a blob of its owner's journal. The module `unowned`
stores the others.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, TypeVar

from s3store import codec, names, units
from s3store.buckets.client import PutInDoubt
from s3store.collections import _grep, _slices, files, scope_holds, searchable, tables
from s3store.collections._base import Collection, check_count, check_size
from s3store.collections._grep import OutputMatches
from s3store.collections._pages import BATCH, OnDamage, Page, every, page, position_of
from s3store.collections._preview import preview
from s3store.collections._text import CONTENT_TYPE, Encoder, OutputPiece, Text, text_rows
from s3store.collections.files import FilePath, Progress
from s3store.collections.kinds import ListedObjects, Rows, Verdict
from s3store.collections.unowned import UNOWNED, newest, time_in
from s3store.errors import InvalidValueError, NotFoundError, OutcomeUnknownError, UnavailableError
from s3store.journal import blobs, kept, trash
from s3store.journal.blobs import Blob, NewBlob
from s3store.journal.draft import Draft, Upload
from s3store.journal.engine import Engine
from s3store.journal.forms import Count, Form, Time
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.listing import Found, fetched, parse_cursor
from s3store.journal.stored import Blob as BlobFields
from s3store.journal.view import MissingKeys, Stale, View
from s3store.names import Id
from s3store.units import moment

T = TypeVar("T")

_OUTPUTS = kept.declare("outputs", kept.Rule(stamps=("saved",), text_blobs=True))
_SLUG = re.compile(r"[\w-]+", re.ASCII)
_MINTED = "out-"
_OF_A_RUN = re.compile(_MINTED + r"[0-9a-f]{16}@run:(.+)", re.DOTALL)
"""The id of an output that a run owns. It names the run, so the id is enough to read it."""
_CUT_OFF = "\n[The rest passed output_max_bytes.]"


@dataclass(frozen=True, slots=True)
class OutputInfo:
    """What is known of an output without reading its text.

    Attributes:
        size: The size of the text in UTF-8 bytes.
        conversation_id: The conversation that owns it, if any.
    """

    id: str
    size: int
    lines: int
    saved_at: datetime
    conversation_id: str | None = None


@dataclass(frozen=True, slots=True)
class Truncated:
    """What `outputs.truncate` returns.

    Attributes:
        preview: The text to give the model. If it was cut, it names the id.
        id: Where the whole text is; None if it fitted, and nothing was stored.
    """

    preview: str
    id: str | None


class _OwnedOutput(BlobFields):
    text_size: Count
    lines: Count
    saved: Time


_OWNED = Form("an output", _OwnedOutput)


class _Stored(NamedTuple):
    key: str
    size: int
    info: Callable[[], OutputInfo]


class NewOutput:
    """An output on its way into the journal of its owner."""

    whole = True
    """Whether it has all of the text that it was made for."""

    def __init__(
        self,
        engine: Engine,
        scope: names.Scope,
        id: str,
        size: int,
        chunks: Callable[[], Iterable[bytes]],
    ) -> None:
        check_size("An output", size, "output_max_bytes", engine.settings.output_max_bytes)
        self.id, self._size, self._chunks = id, size, chunks
        self._scope, self._blob = scope, NewBlob(engine.client, self.encode, CONTENT_TYPE)

    def encode(self) -> Encoder:
        """Start to encode the text. When that is done, `encoder` has its size and lines."""
        self.encoder = Encoder(self.id, self._chunks(), self._scope.names)
        return self.encoder

    def upload(self, draft: Draft) -> Upload:
        """The upload that `write` needs. Attach many outputs' uploads first to share one trip."""
        return self._blob.upload(draft, f"output.{names.slug(self.id)}")

    def write(self, draft: Draft) -> OutputInfo:
        """Put the output in the draft, in place of any with its id."""
        objects = draft.attach([self.upload(draft)])
        draft.facts.setdefault("created", now := draft.now())
        fields = {"text_size": self._size, "lines": self.encoder.lines, "saved": now}
        row = draft[_OUTPUTS].put(self.id, codec.dumps(self._blob.fields | fields), objects)
        return _owned_info(draft, row)


class Outputs(Collection):
    r"""Long texts, stored whole and read in pieces. This is `archive.outputs`.

    With `conversation_id=`, given to every call, an output belongs to that conversation, and is
    forked, held, expired and deleted with it. A recorded run owns its large values likewise, and
    their ids are enough to read them.

    >>> import s3store
    >>> outputs = s3store.open("memory://").outputs
    >>> cut = outputs.truncate("".join(f"line {n}\n" for n in range(1000)), max_lines=10)
    >>> outputs.read(cut.id, offset=400, limit=2)
    'line 400\nline 401\n'
    """

    kind = "conversations"

    def save(self, id: Id | None, text: str, *, conversation_id: Id | None = None) -> OutputInfo:
        """Store the text, in place of any with this id.

        An id of None makes a new one, in one request.

        >>> import s3store
        >>> outputs = s3store.open("memory://").outputs
        >>> outputs.save("build-log", "It works.").size
        9
        >>> outputs.get("build-log")
        'It works.'
        """
        _check_text(text)
        return self._save(id, _size(text), partial(_chunks, text), conversation_id)

    def save_file(
        self,
        id: Id | None,
        path: FilePath,
        *,
        conversation_id: Id | None = None,
        progress: Progress = None,
    ) -> OutputInfo:
        """Like `save`, streaming from a UTF-8 file. `progress` gets the bytes done and in all."""
        size = files.size_of(path)
        return self._save(id, size, partial(files.read, path, size, progress), conversation_id)

    def truncate(
        self,
        text: str,
        *,
        max_lines: int = 200,
        max_bytes: int = 16_000,
        keep: str = "both",
        conversation_id: Id | None = None,
    ) -> Truncated:
        """Cut the text to a preview of `max_lines` and `max_bytes`, and store all of it if need be.

        The preview keeps the `head`, the `tail` or `both` ends of the text.
        """
        _check_text(text)
        check_count("max_lines", max_lines, 1, optional=False)
        check_count("max_bytes", max_bytes, 1, optional=False)
        id = self._mint()
        short = preview(text, id=id, max_lines=max_lines, max_bytes=max_bytes, keep=keep)
        if short is None:
            return Truncated(text, None)
        self._save(id, _size(text), partial(_chunks, text), conversation_id, minted=True)
        return Truncated(short, id)

    def get(self, id: Id, *, conversation_id: Id | None = None) -> str:
        """The whole text. Raises `NotFoundError` if there is no such output."""

        def reader(stored: _Stored) -> str:
            return self._text(stored).whole(self._engine.client.download(stored.key, stored.size))

        return self._read_output(id, conversation_id, reader)

    def get_file(
        self,
        id: Id,
        path: FilePath,
        *,
        conversation_id: Id | None = None,
        progress: Progress = None,
    ) -> OutputInfo:
        """Stream the text into a file, which appears whole or not at all.

        `progress` gets the bytes done and in all.
        """

        def reader(stored: _Stored) -> OutputInfo:
            info, chunks = stored.info(), self._engine.client.download(stored.key, stored.size)
            files.write(path, Text.decode(stored.key, chunks), info.size, progress)
            return info

        return self._read_output(id, conversation_id, reader)

    def read(
        self,
        id: Id,
        *,
        offset: int = 0,
        limit: int | None = None,
        max_bytes: int | None = None,
        conversation_id: Id | None = None,
    ) -> str:
        """`limit` lines from line `offset` (the first is 0), fetching only those.

        With `max_bytes`, the text is cut there, between two characters.
        """
        check_count("offset", offset, optional=False)
        check_count("limit", limit)
        check_count("max_bytes", max_bytes)
        return self._read_output(
            id, conversation_id, lambda s: self._text(s).read(offset, limit, max_bytes)
        )

    def read_bytes(
        self,
        id: Id,
        start: int = 0,
        size: int = 16_000,
        *,
        end: int | None = None,
        offset: int | None = None,
        conversation_id: Id | None = None,
    ) -> OutputPiece:
        """Up to `size` bytes of the text from the byte `start`, fetching only their blocks.

        The result has `.text`, and `.next`: the `start` with which to go on, or None once the
        text's end or the byte `end` is reached. `offset` starts at a line instead. A place inside
        a character counts as its start, and a `size` too small for one character still gives one.

        >>> import s3store
        >>> outputs = s3store.open("memory://").outputs
        >>> _ = outputs.save("o1", "5 € each")
        >>> piece = outputs.read_bytes("o1", size=4)
        >>> piece.text, outputs.read_bytes("o1", start=piece.next).text
        ('5 ', '€ each')
        """
        check_count("start", start, optional=False)
        check_count("size", size, 1, optional=False)
        check_count("end", end)
        check_count("offset", offset)
        if start and offset:
            raise InvalidValueError("Give start (a byte) or offset (a line), not both.")
        return self._read_output(
            id, conversation_id, lambda s: self._text(s).piece(start, size, end, offset)
        )

    def grep(
        self,
        id: Id,
        pattern: str,
        *,
        context: int = 0,
        ignore_case: bool = False,
        literal: bool = False,
        start: int = 0,
        limit: int | None = None,
        max_seconds: float | None = None,
        conversation_id: Id | None = None,
    ) -> OutputMatches:
        r"""The lines that match a regular expression, with `context` lines on each side.

        The syntax is RE2's, which never backtracks; with `literal`, the pattern is plain text. A
        line of over 500 bytes gives the part around each match. The search begins at the byte
        `start`. If `limit` matches or `max_seconds` end it early, `.next` says where to go on.

        >>> import s3store
        >>> outputs = s3store.open("memory://").outputs
        >>> _ = outputs.save("o1", "Building\nError 7\nDone\n")
        >>> [(m.line, m.text, m.after) for m in outputs.grep("o1", r"Error \d", context=1)]
        [(1, 'Error 7', ('Done',))]
        """
        check_count("context", context, optional=False)
        check_count("start", start, optional=False)
        check_count("limit", limit, 1)
        if not (max_seconds is None or (isinstance(max_seconds, int | float) and max_seconds >= 0)):
            raise InvalidValueError(f"max_seconds must be 0 or more, not {max_seconds!r}.")
        compiled = _grep.compile(pattern, ignore_case=ignore_case, literal=literal)
        now = self._engine.runtime.monotonic
        deadline = math.inf if max_seconds is None else now() + max_seconds

        def reader(stored: _Stored) -> OutputMatches:
            blocks = self._text(stored).blocks_from
            return _grep.search(blocks, compiled, start, context, limit, lambda: now() >= deadline)

        return self._read_output(id, conversation_id, reader)

    def info(self, id: Id, *, conversation_id: Id | None = None) -> OutputInfo:
        """The output's size, number of lines and time of saving."""
        return self._read_output(id, conversation_id, lambda stored: stored.info())

    def list(
        self, *, conversation_id: Id | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[OutputInfo]:
        """One page of a conversation's outputs, oldest first, or else of the unowned outputs.

        Those come in the order of their keys. Pass a page's `cursor` to get the next.
        """
        return page(lambda size: self._found(conversation_id, size, cursor), limit)

    def iter(
        self, *, conversation_id: Id | None = None, on_damage: OnDamage = None
    ) -> Iterator[OutputInfo]:
        """Yield all the outputs that `list` would give page by page.

        A damaged output's `CorruptError` goes to `on_damage`, or else is raised after the last
        item.
        """
        return every(self._found(conversation_id, BATCH, None), on_damage)

    def delete(self, id: Id, *, conversation_id: Id | None = None) -> None:
        """Delete the output for good. Raises `NotFoundError`, or `HeldError` if it is on hold."""
        id = names.check_id(id, "output id")
        if (owner := self._owner(id, conversation_id)) is None:
            return self._delete_unowned(id)

        def delete(draft: Draft) -> None:
            _find(draft, id)
            draft.check_not_held()
            draft[_OUTPUTS].delete(id)

        owner.commit(lambda draft: trash.delete_within(draft, delete))
        return None

    def cleanup(self, older_than: timedelta | str) -> int:
        """Delete the unowned outputs of that age for good, with no trash. Returns how many."""
        age = older_than if older_than == timedelta(0) else units.parse_duration(older_than)
        seconds = age.total_seconds() if isinstance(age, timedelta) else math.inf
        scope_holds.check_not_held(self._engine, self._scope)
        found = [*UNOWNED.listed(self._engine, self._scope)]
        expired = Verdict(self._engine.client.now() - seconds, by_age=True)

        def judge(output: ListedObjects) -> Verdict | None:
            # An age of zero takes all, for a listed time may be ahead of our clock.
            old = not seconds or UNOWNED.written(output) <= expired.until
            return expired if output.live and old else None

        judged = [(output, judge(output)) for output in found]
        with _in_doubt("Some outputs may have been deleted."):
            failures = UNOWNED.remove(self._engine, judged)
        if failures:
            key, reason = next(iter(failures.items()))
            raise UnavailableError(
                f"Could not delete {len(failures)} stored outputs, such as {key} ({reason}). "
                "Any others were deleted; try again."
            )
        return sum(1 for _, verdict in judged if verdict)

    def _save(
        self,
        id: Id | None,
        size: int,
        chunks: Callable[[], Iterable[bytes]],
        conversation_id: Id | None,
        *,
        minted: bool = False,
    ) -> OutputInfo:
        name = self._mint() if id is None else names.check_id(id, "output id")
        output = NewOutput(self._engine, self._scope, name, size, chunks)
        if (owner := self._owner(name, conversation_id)) is None:
            address, minted = UNOWNED.address(self._scope, name), minted or id is None
            with _in_doubt(f"The output {name!r} may have been saved."):
                saved = UNOWNED.save(self._engine, address, output.encode(), minted=minted)
            return OutputInfo(name, size, output.encoder.lines, moment(saved))

        def change(draft: Draft) -> OutputInfo:
            if draft.address.kind != self.kind:  # An output can begin a conversation, but no run.
                draft.require()
            return output.write(draft)

        return owner.commit(change)

    def _owner(self, id: str, conversation_id: Id | None) -> Journal | None:
        if run_id := run_of(id):
            return Journal(self._engine, self._scope.address("runs", run_id))
        return None if conversation_id is None else self._journal(conversation_id)

    def _delete_unowned(self, id: str) -> None:
        engine = self._engine
        checked = engine.runtime.start(partial(scope_holds.check_not_held, engine, self._scope))
        output = UNOWNED.find_with_trash(engine, UNOWNED.address(self._scope, id))
        checked()
        if not (output.live or UNOWNED.trashed(output)):
            raise _no_output(id)
        with _in_doubt(f"The output {id!r} may have been deleted."):
            UNOWNED.delete(engine, output)

    def _read_output(self, id: Id, conversation_id: Id | None, reader: Callable[[_Stored], T]) -> T:
        id = names.check_id(id, "output id")

        def owned(view: View) -> T:
            blob = Blob(view, row := _find(view, id))
            return reader(_Stored(blob.key, blob.size, partial(_owned_info, view, row)))

        if owner := self._owner(id, conversation_id):
            return owner.read(owned)
        missing_keys = MissingKeys()
        while True:  # A save vanishes only if it was superseded or deleted, so list again.
            with suppress(Stale), missing_keys.judged():
                return reader(self._stored(self._require(id)))

    def _stored(self, output: ListedObjects) -> _Stored:
        def info() -> OutputInfo:
            text = self._text(stored)
            return OutputInfo(text.id, text.size, text.lines, moment(time_in(save)))

        save = newest(output)
        stored = _Stored(save.key, save.size, info)
        return stored

    def _text(self, stored: _Stored) -> Text:
        return Text(stored.key, stored.size, partial(self._engine.client.read, stored.key))

    def _mint(self) -> str:
        return f"{_MINTED}{self._engine.runtime.token()}"

    def _require(self, id: str) -> ListedObjects:
        if not (output := UNOWNED.find(self._engine, UNOWNED.address(self._scope, id))).live:
            raise _no_output(id)
        return output

    def _found(
        self, conversation_id: Id | None, batch: int, cursor: str | None
    ) -> Iterator[Found[OutputInfo]]:
        if conversation_id is None:
            return self._unowned(batch, cursor)
        return self._owned(conversation_id, batch, cursor)

    def _owned(
        self, conversation_id: Id, batch: int, cursor: str | None
    ) -> Iterator[Found[OutputInfo]]:
        journal, start = self._journal(conversation_id), position_of(cursor)

        def reader(view: View) -> tuple[View, Sequence[Row]]:
            return view, view[_OUTPUTS].first(batch + 1, start)  # One more tells if any follow.

        while True:
            view, rows = journal.read(reader)
            for row in rows[:batch]:
                after = None if row is rows[-1] else str(row.position + 1)
                yield Found(_owned_info(view, row), after)
            if len(rows) <= batch:
                return
            start = rows[batch].position

    def _unowned(self, batch: int, cursor: str | None) -> Iterator[Found[OutputInfo]]:
        after = parse_cursor(_SLUG, cursor)[0] if cursor else ""
        listed = UNOWNED.listed(self._engine, self._scope, after)

        def describe(_: str, output: ListedObjects) -> OutputInfo | None:
            return UNOWNED.current(self._engine, output, lambda found: self._stored(found).info())

        return fetched(
            self._engine, ((o.address.slug, o) for o in listed if o.live), describe, batch
        )


def is_minted(id: str) -> bool:
    """Whether this is an id of the form that `Outputs.truncate` makes up, and not a user's own."""
    return id.startswith(_MINTED)


def run_of(id: str) -> str | None:
    """The id of the run that owns the output of this id, if one does."""
    match = _OF_A_RUN.fullmatch(id)
    return match[1] if match else None


def cut_for_run(outputs: Outputs, run_id: str, text: str, max_bytes: int) -> tuple[str, NewOutput]:
    """Like `Outputs.truncate`, for a run whose next commit will store the output.

    A text over `output_max_bytes` is cut off there, and its last line says so.
    """
    limit, id = outputs.settings.output_max_bytes, f"{outputs._mint()}@run:{run_id}"
    if not (whole := _size(text) <= limit):
        start = text[:limit].encode(errors="replace")[: max(limit - len(_CUT_OFF), 0)]
        text = start.decode(errors="ignore") + _CUT_OFF[:limit]
    short = preview(text, id=id, max_lines=200, max_bytes=max_bytes)
    output = NewOutput(outputs._engine, outputs._scope, id, _size(text), partial(_chunks, text))
    output.whole = whole
    return short or text, output


def copy_outputs(source: View, draft: Draft) -> None:
    """Give the draft its own copy of each output that the source conversation owns."""
    for row in blobs.adopt(draft, source, source[_OUTPUTS].rows()):
        _OWNED.load(source.address.head, row.value)  # Damage is not copied.
        draft[_OUTPUTS].append(row.key, row.value, row.objects)


def output_ids(view: View) -> list[str]:
    """The ids of the outputs that a conversation or a run owns, in the order of saving."""
    return [row.key for row in view[_OUTPUTS].rows(values=False)]


def output_rows(view: View) -> Rows:
    """The exported rows of the outputs that a conversation or a run owns."""
    for row in view[_OUTPUTS].rows():
        blob, saved = Blob(view, row), _OWNED.load(view.address.head, row.value)["saved"]
        text = Text(blob.key, blob.size, partial(view.segments.client.read, blob.key))
        yield from text_rows(text, blob.chunks, saved, _conversation_id(view))


def output_slices(view: View, owner: str) -> Iterator[tables.Slice]:
    """A slice for each output that a record owns. `owner` is the column for the record's id."""

    def texts(row: Row) -> Iterator[str]:
        return searchable.of_text(text_of(Blob(view, row)))

    for row in view[_OUTPUTS].rows():
        fields, stamp = asdict(_owned_info(view, row)) | {owner: view.id}, tables.digest(row.value)
        yield _slices.of_blob(tables.OUTPUTS, row.key, stamp, fields, partial(texts, row))


def text_of(blob: Blob) -> Iterator[bytes]:
    """The UTF-8 text of an owned output's blob, fetched as it is wanted."""
    return Text.decode(blob.key, blob.chunks())


@contextmanager
def _in_doubt(message: str) -> Iterator[None]:
    try:
        yield
    except PutInDoubt as error:
        raise OutcomeUnknownError(f"{message} {error}") from None


def _no_output(id: str) -> NotFoundError:
    return NotFoundError(
        f"There is no output {id!r}. If a conversation owns it, name the conversation."
    )


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InvalidValueError(
            f"An output is a str, not {type(text).__name__}. Store bytes as an artifact."
        )


def _chunks(text: str) -> Iterator[bytes]:
    for at in range(0, len(text), files.CHUNK):
        yield text[at : at + files.CHUNK].encode(errors="surrogatepass")


def _size(text: str) -> int:
    return len(text) if text.isascii() else sum(map(len, _chunks(text)))


def _find(view: View, id: str) -> Row:
    if (row := view[_OUTPUTS].get(id)) is None:
        raise NotFoundError(f"The {view.address} has no output {id!r}.")
    return row


def _owned_info(view: View, row: Row) -> OutputInfo:
    fields = _OWNED.load(view.address.head, row.value)
    saved = moment(fields["saved"])
    return OutputInfo(row.key, fields["text_size"], fields["lines"], saved, _conversation_id(view))


def _conversation_id(view: View) -> str | None:
    return view.id if view.address.kind == Outputs.kind else None
