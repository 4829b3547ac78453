"""Tool outputs that are too long for a model's context, kept whole and read by lines."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, TypeVar

from s3store import codec, names, units
from s3store.buckets.client import PutInDoubt
from s3store.buckets.clock import TICK
from s3store.collections import _copies, _files
from s3store.collections._base import Collection, check_count, check_size, moment
from s3store.collections._copies import Copies, Verdict
from s3store.collections._files import FilePath, Progress
from s3store.collections._pages import BATCH, OnDamage, Page, every, page, position_of
from s3store.collections._preview import preview
from s3store.collections._text import Encoder, Text
from s3store.errors import (
    InvalidValueError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
    UnavailableError,
)
from s3store.journal import blobs, frames, kept
from s3store.journal.blobs import Blob, NewBlob
from s3store.journal.draft import Draft
from s3store.journal.layer import Row
from s3store.journal.listing import Found, fetched, parse_cursor
from s3store.journal.view import MissingKeys, Stale, View
from s3store.names import Id

T = TypeVar("T")

_OUTPUTS = kept.declare("outputs", kept.Rule(stamps=("saved",), text_blobs=True))
_CONTENT_TYPE = "application/zstd"
_SLUG = re.compile(r"[\w-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class OutputInfo:
    id: str
    size: int
    """Of the text, in UTF-8 bytes."""
    lines: int
    saved_at: datetime
    conversation_id: str | None = None


@dataclass(frozen=True, slots=True)
class Truncated:
    preview: str
    id: str | None
    """Where the whole text is; None if it fitted, and nothing was stored."""


class _Stored(NamedTuple):
    key: str
    size: int
    info: Callable[[], OutputInfo]


class Outputs(Collection):
    """With `conversation_id=`, given to every call, an output belongs to that conversation."""

    kind = names.Kind.CONVERSATION

    def save(self, id: Id | None, text: str, *, conversation_id: Id | None = None) -> OutputInfo:
        """Store the text, in place of any with this id. None mints an id, and saves a request."""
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
        """Like `save`, streaming from a UTF-8 file."""
        size = _files.size_of(path)
        return self._save(id, size, partial(_files.read, path, size, progress), conversation_id)

    def truncate(
        self,
        text: str,
        *,
        max_lines: int = 200,
        max_bytes: int = 16_000,
        keep: str = "both",
        conversation_id: Id | None = None,
    ) -> Truncated:
        """A preview within the limits, which keeps the `head`, the `tail` or `both` ends."""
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
        """Stream the text into a file, which appears whole or not at all."""

        def reader(stored: _Stored) -> OutputInfo:
            info, chunks = stored.info(), self._engine.client.download(stored.key, stored.size)
            _files.write(path, Text.decode(stored.key, chunks), info.size, progress)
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
        """`limit` lines from line `offset` (the first is 0), fetching only those."""
        check_count("offset", offset, optional=False)
        check_count("limit", limit)
        check_count("max_bytes", max_bytes)
        return self._read_output(
            id, conversation_id, lambda s: self._text(s).read(offset, limit, max_bytes)
        )

    def info(self, id: Id, *, conversation_id: Id | None = None) -> OutputInfo:
        return self._read_output(id, conversation_id, lambda stored: stored.info())

    def list(
        self, *, conversation_id: Id | None = None, limit: int = 50, cursor: str | None = None
    ) -> Page[OutputInfo]:
        """One page: a conversation's in the order of saving, the others in the order of keys."""
        return page(lambda size: self._found(conversation_id, size, cursor), limit)

    def iter(
        self, *, conversation_id: Id | None = None, on_damage: OnDamage = None
    ) -> Iterator[OutputInfo]:
        """Every page. Damage goes to `on_damage`, or else is raised after the last item."""
        return every(self._found(conversation_id, BATCH, None), on_damage)

    def delete(self, id: Id, *, conversation_id: Id | None = None) -> None:
        id = names.check_id(id, "output id")
        if conversation_id is None:
            return self._delete_unowned(id)

        def change(draft: Draft) -> None:
            _find(draft, id)
            draft.check_not_held()
            draft[_OUTPUTS].delete(id)

        return self._journal(conversation_id).commit(change)

    def cleanup(self, older_than: timedelta | str) -> int:
        """Delete the outputs of that age that no conversation owns. Returns how many."""
        age = older_than if older_than == timedelta(0) else units.parse_duration(older_than)
        seconds = age.total_seconds() if isinstance(age, timedelta) else math.inf
        found = [*_copies.group(self._engine.client.objects(self._scope.outputs))]
        cutoff = self._engine.client.now() - seconds

        def judge(copies: Copies) -> Verdict | None:
            old = not seconds or copies.saved <= cutoff  # A listed time may be ahead of our clock.
            return Verdict(cutoff, "expired") if copies.live and old else None

        with _in_doubt("Some outputs may have been deleted."):
            failures = _copies.remove(self._engine.client, found, judge)
        if failures:
            key, reason = next(iter(failures.items()))
            raise UnavailableError(
                f"Could not delete {len(failures)} stored outputs, such as {key} ({reason}). "
                "Any others were deleted; try again."
            )
        return sum(1 for copies in found if judge(copies))

    def _save(
        self,
        id: Id | None,
        size: int,
        chunks: Callable[[], Iterable[bytes]],
        conversation_id: Id | None,
        *,
        minted: bool = False,
    ) -> OutputInfo:
        client, runtime = self._engine.client, self._engine.runtime
        check_size("An output", size, "output_max_bytes", self._engine.settings.output_max_bytes)
        name = self._mint() if id is None else names.check_id(id, "output id")
        encoders = []

        def encode() -> Encoder:
            encoders.append(Encoder(name, chunks(), self._scope.names))
            return encoders[-1]

        if conversation_id is not None:
            blob = NewBlob(client, encode, _CONTENT_TYPE)

            def change(draft: Draft) -> OutputInfo:
                objects = blob.attach(draft, f"output.{names.slug(name)}")
                draft.facts.setdefault("created", now := draft.now())
                fields = {"text_size": size, "lines": encoders[-1].lines, "saved": now}
                row = draft[_OUTPUTS].put(name, codec.dumps(blob.fields | fields), objects)
                return _owned_info(draft, row)

            return self._journal(conversation_id).commit(change)

        self._engine.prepare_to_write()
        listed = () if minted or id is None else client.objects(self._scope.output_copies(name))
        saved = max([client.now(), *(other.key.saved + TICK for other in _copies.group(listed))])
        key = names.output_key(self._scope, name, saved, runtime.token())
        with _in_doubt(f"The output {name!r} may have been saved."):
            client.upload(key, encode(), _CONTENT_TYPE)
        return OutputInfo(name, size, encoders[-1].lines, moment(saved))

    def _read_output(self, id: Id, conversation_id: Id | None, reader: Callable[[_Stored], T]) -> T:
        id = names.check_id(id, "output id")

        def owned(view: View) -> T:
            blob = Blob(view, row := _find(view, id))
            return reader(_Stored(blob.key, blob.size, partial(_owned_info, view, row)))

        if conversation_id is not None:
            return self._journal(conversation_id).read(owned)
        missing_keys = MissingKeys()
        while True:  # A copy vanishes only if it was superseded or deleted, so list again.
            with suppress(Stale), missing_keys.judged():
                return reader(self._stored(self._require(id)))

    def _stored(self, copies: Copies) -> _Stored:
        def info() -> OutputInfo:
            text = self._text(stored)
            return OutputInfo(text.id, text.size, text.lines, moment(copies.key.saved))

        stored = _Stored(copies.newest.key, copies.newest.size, info)
        return stored

    def _text(self, stored: _Stored) -> Text:
        return Text(stored.key, stored.size, partial(self._engine.client.read, stored.key))

    def _mint(self) -> str:
        return f"out-{self._engine.runtime.token()}"

    def _require(self, id: str) -> Copies:
        if (copies := _copies.find(self._engine.client, self._scope.output_copies(id))) is None:
            raise NotFoundError(
                f"There is no output {id!r}. If a conversation owns it, name the conversation."
            )
        return copies

    def _delete_unowned(self, id: str) -> None:
        client, copies = self._engine.client, self._require(id)
        with _in_doubt(f"The output {id!r} may have been deleted."):
            _copies.bury(client, copies, Verdict(client.now(), "deleted"))
        with suppress(S3StoreError):  # The output is gone, and gc removes any text that stays.
            client.delete(entry.key for entry in [*copies.superseded, copies.newest])

    def _found(
        self, conversation_id: Id | None, batch: int, cursor: str | None
    ) -> Iterator[Found[OutputInfo]]:
        if conversation_id is None:
            return self._unowned(batch, cursor)
        return self._owned(conversation_id, cursor)

    def _owned(self, conversation_id: Id, cursor: str | None) -> Iterator[Found[OutputInfo]]:
        start = position_of(cursor)
        view, rows = self._journal(conversation_id).read(lambda v: (v, v[_OUTPUTS].rows(start)))
        for row in rows:
            yield Found(_owned_info(view, row), None if row is rows[-1] else str(row.position + 1))

    def _unowned(self, batch: int, cursor: str | None) -> Iterator[Found[OutputInfo]]:
        prefix = self._scope.outputs
        after = f"{prefix}{parse_cursor(_SLUG, cursor)[0]}~~" if cursor else ""
        listed = self._engine.client.objects(prefix, after=after)
        outputs = ((copies.key.slug, copies) for copies in _copies.group(listed) if copies.live)

        def describe(_: str, copies: Copies) -> OutputInfo | None:
            while True:  # A copy vanishes only if it was superseded or deleted.
                with suppress(Stale), missing_keys.judged():
                    return self._stored(copies).info()
                newer = _copies.find(self._engine.client, f"{names.stem(copies.newest.key)}~")
                if newer is None:
                    return None
                copies = newer

        missing_keys = MissingKeys()
        return fetched(self._engine, outputs, describe, batch)


def copy_outputs(source: View, draft: Draft) -> None:
    for row in blobs.adopt(draft, source, source[_OUTPUTS].rows()):
        draft[_OUTPUTS].append(row.key, row.value, row.objects)


@contextmanager
def _in_doubt(message: str) -> Iterator[None]:
    try:
        yield
    except PutInDoubt as error:
        raise OutcomeUnknownError(f"{message} {error}") from None


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise InvalidValueError(
            f"An output is a str, not {type(text).__name__}. Store bytes as an artifact."
        )


def _chunks(text: str) -> Iterator[bytes]:
    for at in range(0, len(text), _files.CHUNK):
        yield text[at : at + _files.CHUNK].encode(errors="surrogatepass")


def _size(text: str) -> int:
    return len(text) if text.isascii() else sum(map(len, _chunks(text)))


def _find(view: View, id: str) -> Row:
    if (row := view[_OUTPUTS].get(id)) is None:
        raise NotFoundError(f"The {view.address} has no output {id!r}.")
    return row


def _owned_info(view: View, row: Row) -> OutputInfo:
    with frames.parsing(view.address.head):
        fields = codec.loads(row.value)
        return OutputInfo(
            row.key, fields["text_size"], fields["lines"], moment(fields["saved"]), view.id
        )
