"""Named files that belong to a conversation."""

import builtins
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any, NotRequired, Protocol, cast, runtime_checkable

from s3store import codec, filenames
from s3store.buckets.client import SINGLE
from s3store.collections import _moments, _slices, files, searchable, tables
from s3store.collections._base import (
    Collection,
    as_bytes,
    check_count,
    check_metadata,
    check_size,
    check_version,
)
from s3store.collections._moments import Bookmark, Moment
from s3store.collections.files import FilePath, Progress
from s3store.errors import CorruptError, InvalidValueError, NotFoundError, TooManyError
from s3store.filenames import BINARY
from s3store.journal import blobs, forms, stored, trash
from s3store.journal.blobs import Blob, NewBlob
from s3store.journal.draft import Draft
from s3store.journal.forms import Array, Count, Form, Many, Time
from s3store.journal.kept import Rule, declare
from s3store.journal.layer import Row
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment

_CURRENT = declare("artifacts", Rule(stamps=("version", "updated", "after", "kept")))
_PREVIOUS = "previous"
_CONTENT_TYPE = re.compile(r"[ -~]{1,255}")
_NOT_TEXT = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|zip|gzip|zstd)$)")
_VERSIONS_MOST = 10_000_000
_URL_MAX_SECONDS = 7 * 24 * 3600


class _StoredArtifact(stored.Blob):
    version: Count
    updated: Time
    after: NotRequired[Bookmark]
    metadata: dict[str, Any]
    filename: NotRequired[str]
    kept: Many[Count | Array[tuple[Count, Count]]]


_ARTIFACT = Form("an artifact", _StoredArtifact)


@dataclass(frozen=True)
class ArtifactInfo:
    """One version of an artifact, without its bytes.

    Attributes:
        previous_versions: The earlier versions that were kept, oldest first.
        filename: What the file is called: the `Filename` that it was put under, or else its name.
    """

    name: str
    size: int
    content_type: str
    sha256: str
    version: int
    updated_at: datetime
    metadata: dict[str, Any]
    previous_versions: tuple[int, ...] = ()
    filename: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "filename", self.filename or self.name)


@dataclass(frozen=True)
class Artifact(ArtifactInfo):
    """One version of an artifact, with its bytes in `data`."""

    data: bytes = field(default=b"", repr=False)


@runtime_checkable
class ArtifactStore(Protocol):
    """The four methods that `ArtifactTools` needs of a store. `archive.artifacts` has them."""

    def put(
        self, conversation_id: str, name: str, data: bytes, content_type: str = BINARY
    ) -> ArtifactInfo:
        """Store or replace an artifact."""

    def get(self, conversation_id: str, name: str) -> Artifact:
        """The artifact with its bytes."""

    def list(self, conversation_id: str) -> builtins.list[ArtifactInfo]:
        """The conversation's artifacts."""

    def delete(self, conversation_id: str, name: str) -> None:
        """Delete the artifact."""


class Artifacts(Collection):
    """The files of an archive's conversations: `archive.artifacts`.

    A name is 1 to 200 of `A-Z a-z 0-9 . _ - /`. For a file that is called anything else, pass an
    `s3store.Filename` as the name. A method raises `NotFoundError` if there is no such artifact.

    >>> import s3store
    >>> artifacts = s3store.open("memory://artifacts").artifacts
    >>> _ = artifacts.put("c1", "notes.md", "Draft", "text/markdown")
    >>> artifacts.put("c1", "notes.md", "Final", keep_previous=True).previous_versions
    (1,)
    >>> artifacts.get("c1", "notes.md").data, artifacts.get("c1", "notes.md", version=1).data
    (b'Final', b'Draft')
    """

    kind = "conversations"

    def put(
        self,
        conversation_id: Id,
        name: str,
        data: bytes | bytearray | memoryview | str,
        content_type: str = BINARY,
        *,
        metadata: Mapping[str, Any] | None = None,
        if_version: int | None = None,
        keep_previous: bool = False,
    ) -> ArtifactInfo:
        """Store or replace an artifact. A str is stored as UTF-8.

        With `keep_previous`, the version that it replaces stays readable. With `if_version`, it
        raises `StaleError` unless that is the present version, where 0 stands for none.
        `content_type` and `metadata` are stored with this version, and `info` returns them.
        """
        body = as_bytes(data, "An artifact")

        def chunks() -> Iterable[bytes]:  # In pieces, so that hashing and sending overlap.
            return (body[at : at + SINGLE] for at in range(0, len(body), SINGLE))

        options = (content_type, metadata, if_version, keep_previous)
        return self._put(conversation_id, name, len(body), chunks, *options)

    def put_file(
        self,
        conversation_id: Id,
        name: FilePath,
        path: FilePath | None = None,
        content_type: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        if_version: int | None = None,
        keep_previous: bool = False,
        progress: Progress = None,
    ) -> ArtifactInfo:
        """Like `put`, streaming from a file. By default, the content type follows from the name.

        With no `path`, the name is the path, and the artifact takes the file's `Filename`: the path
        itself if it lies below the current folder, and else its last part. `progress` is called
        with the bytes done and the bytes in all.
        """
        if path is None:
            path, name = name, filenames.of_path(name)
        size = files.size_of(path)
        options = (content_type, metadata, if_version, keep_previous)
        chunks = partial(files.read, path, size, progress)
        return self._put(conversation_id, cast(str, name), size, chunks, *options)

    def get(self, conversation_id: Id, name: str, *, version: int | None = None) -> Artifact:
        """The artifact with its bytes: the present version, or an earlier one that was kept."""
        find = _finder(name, version)

        def reader(view: View) -> tuple[Row, Artifact]:
            row = find(view)
            return row, Artifact(**vars(_info(view, row)), data=b"".join(Blob(view, row).chunks()))

        journal = self._journal(conversation_id)
        return journal.read_ahead(reader, valid=lambda view, guess: find(view) == guess[0])[1]

    def get_file(
        self,
        conversation_id: Id,
        name: str,
        path: FilePath,
        *,
        version: int | None = None,
        progress: Progress = None,
    ) -> ArtifactInfo:
        """Stream an artifact into a file, which appears whole or not at all.

        `version` is as in `get`. `progress` is called with the bytes done and the bytes in all.
        """
        find = _finder(name, version)

        def reader(view: View) -> ArtifactInfo:
            blob, info = Blob(view, row := find(view)), _info(view, row)
            files.write(path, blob.chunks(), blob.size, progress)
            return info

        return self._journal(conversation_id).read(reader)

    def info(self, conversation_id: Id, name: str, *, version: int | None = None) -> ArtifactInfo:
        """The artifact's size, type, version and metadata, without fetching its bytes."""
        find = _finder(name, version)
        return self._journal(conversation_id).read(lambda view: _info(view, find(view)))

    def list(self, conversation_id: Id) -> builtins.list[ArtifactInfo]:
        """The conversation's artifacts by filename; none if there is no such conversation."""
        infos = self._journal(conversation_id).read(
            lambda view: [_info(view, row) for row in view[_CURRENT].rows()]
        )
        return sorted(infos, key=lambda info: info.filename)

    def versions(self, conversation_id: Id, name: str) -> builtins.list[ArtifactInfo]:
        """The artifact's kept versions, oldest first, and then its present one."""
        find = _finder(name, None)

        def reader(view: View) -> builtins.list[ArtifactInfo]:
            current = _info(view, find(view))
            prefix = f"{current.name}@"
            kept = view[_PREVIOUS].starting_with(prefix) if current.previous_versions else []
            return [*(_info(view, row) for row in kept), current]

        return self._journal(conversation_id).read(reader)

    def delete(self, conversation_id: Id, name: str, *, if_version: int | None = None) -> None:
        """Delete the artifact with all its versions, also if its conversation is in the trash.

        Raises `HeldError` if the conversation is on hold, and `StaleError` if `if_version` is given
        and is not the present version.
        """
        find = _finder(name, None)
        check_count("if_version", if_version)

        def change(draft: Draft) -> None:
            if if_version is not None:
                check_version(f"artifact {name!r}", _info(draft, find(draft)).version, if_version)
            trash.delete_within(draft, delete)

        def delete(draft: Draft) -> None:
            info = _info(draft, find(draft))
            draft.check_not_held()
            earlier = [f"{info.name}@{version}" for version in info.previous_versions]
            draft[_PREVIOUS].look_up(earlier, values=False)
            for key in earlier:
                draft[_PREVIOUS].delete(key)
            draft[_CURRENT].delete(info.name)
            draft.retire(info.version)

        self._journal(conversation_id).commit(change)

    def url(
        self, conversation_id: Id, name: str, *, expires: int = 3600, version: int | None = None
    ) -> str:
        """A link that downloads this version for `expires` seconds, or until it is replaced."""
        find = _finder(name, version)
        if type(expires) is not int or not 1 <= expires <= _URL_MAX_SECONDS:
            raise InvalidValueError(f"expires must be 1 to {_URL_MAX_SECONDS} seconds (7 days).")

        def reader(view: View) -> tuple[str, str]:
            return Blob(view, row := find(view)).key, _info(view, row).filename

        key, filename = self._journal(conversation_id).read(reader)
        return self._engine.client.url(key, expires, filenames.saved_as(filename))

    def _put(
        self,
        conversation_id: Id,
        name: str,
        size: int,
        chunks: Callable[[], Iterable[bytes]],
        content_type: str | None,
        metadata: Mapping[str, Any] | None,
        if_version: int | None,
        keep_previous: bool,
    ) -> ArtifactInfo:
        settings, key = self._engine.settings, filenames.artifact_name(name)
        check_size(
            f"The artifact {name!r}", size, "artifact_max_bytes", settings.artifact_max_bytes
        )
        check_count("if_version", if_version)
        called = {} if key == name else {"filename": str(name)}
        given = codec.load_tree(self._encode(metadata=check_metadata(metadata), **called))
        if content_type is None:
            content_type = filenames.content_type(name)
        blob = NewBlob(self._engine.client, chunks, _check_content_type(content_type))

        def change(draft: Draft) -> ArtifactInfo:
            section = draft[_CURRENT]
            old = section.get(key)
            before: Any = _fields(draft, old) if old else {"version": 0, "kept": []}
            check_version(f"artifact {name!r}", before["version"], if_version)
            if old is None and len(section) >= settings.artifact_max_count:
                raise TooManyError(
                    f"The {draft.address} has {len(section)} artifacts, and the limit is "
                    f"{settings.artifact_max_count} (artifact_max_count). Delete one first.",
                    settings.artifact_max_count,
                )
            objects = blob.attach(draft, f"artifact.{key}")
            kept = _joined(_ranges(before["kept"]))
            if old and keep_previous:
                archived = _rewritten(draft, old, kept=[])
                draft[_PREVIOUS].append(f"{key}@{before['version']}", archived, old.objects)
                kept = _joined([*_ranges(kept), (before["version"], before["version"])])
            draft.facts.setdefault("created", now := draft.now())
            version = draft.next_version(before["version"])
            fields = {**blob.fields, "version": version, "updated": now, "kept": kept, **given}
            if not self._engine.stage:  # An imported version goes by its original time instead.
                fields["after"] = codec.pack(_moments.bookmark(draft))
            # A put under the hashed name keeps the filename.
            if old and (filename := _info(draft, old).filename) != key:
                fields["filename"] = codec.pack(filename)
            return _info(draft, section.put(key, codec.dump_tree(fields), objects))

        return self._journal(conversation_id).commit(change)


def copy_artifacts(source: View, draft: Draft, when: Moment, positions: Sequence[int]) -> None:
    """Give a fork the artifacts of a moment, with versions above any that its id once had.

    An artifact comes as the last of its remaining versions that had been written by then, if any.
    `positions` are those, in the source, of the messages that the fork gets.
    """
    versions: dict[str, list[Row]] = {row.key: [] for row in source[_CURRENT].rows(values=False)}
    for row in [*source[_PREVIOUS].rows(), *source[_CURRENT].rows()]:
        versions.setdefault(row.key.partition("@")[0], []).append(row)
    for rows in versions.values():
        stored = (_fields(source, row) for row in rows)
        del rows[when.count(fields.get("after", fields["updated"]) for fields in stored) :]

    shift = draft.head.retired_version
    copies = iter(blobs.adopt(draft, source, chain(*versions.values())))
    for name, rows in versions.items():
        earlier: list[tuple[int, int]] = []
        for number, row in enumerate(islice(copies, len(rows)), 1):
            fields, is_last = _fields(source, row), number == len(rows)
            version = draft.next_version(fields["version"] + shift - 1)
            changes = {"version": version, "kept": _joined(earlier) if is_last else []}
            if "after" in fields:
                changes["after"] = codec.pack(_moments.renumbered(fields["after"], positions))
            section, key = (_CURRENT, name) if is_last else (_PREVIOUS, f"{name}@{version}")
            draft[section].append(key, _rewritten(source, row, **changes), row.objects)
            earlier.append((version, version))


def _finder(name: str, version: int | None) -> Callable[[View], Row]:
    check_count("version", version)
    return partial(_find, key=filenames.artifact_name(name), name=name, version=version)


def _find(view: View, key: str, name: str, version: int | None) -> Row:
    row = view[_CURRENT].get(key)
    if row and version is not None and version != _fields(view, row)["version"]:
        row = view[_PREVIOUS].get(f"{key}@{version}")
    if row is None:
        which = "" if version is None else f"version {version} of an "
        raise NotFoundError(f"The {view.address} has no {which}artifact {name!r}.")
    return row


def artifact_slices(view: View) -> Iterator[tables.Slice]:
    """A slice for the present version of each of a conversation's artifacts."""

    def texts(info: ArtifactInfo, blob: Blob) -> Iterator[str]:
        if not _NOT_TEXT.match(info.content_type):
            chunks = blob.chunks()
            start = [*islice(chunks, 2)]  # Asking for a second verifies a blob that has only one.
            yield from searchable.of_file(chain(start, chunks))

    for row in view[_CURRENT].rows():
        info = _info(view, row)
        fields = vars(info) | {"conversation_id": view.id}
        text = partial(texts, info, Blob(view, row))
        yield _slices.of_blob(tables.ARTIFACTS, row.key, tables.digest(row.value), fields, text)


def _fields(view: View, row: Row) -> _StoredArtifact:
    fields = _ARTIFACT.load(view.address.head, row.value)
    if sum(abs(high - low) for low, high in _ranges(fields["kept"])) > _VERSIONS_MOST:
        raise CorruptError(view.address.head, "an artifact claims more versions than there can be")
    return fields


def _rewritten(view: View, row: Row, **changes: object) -> bytes:
    """The row's value with some fields changed. Those that this release does not know stay."""
    head = view.address.head
    return forms.dump(head, _ARTIFACT.load_tree(head, row.value) | changes)


def _info(view: View, row: Row) -> ArtifactInfo:
    fields = _fields(view, row)
    name = row.key.partition("@")[0]
    return ArtifactInfo(
        name=name,
        filename=filenames.filename_of(name, fields),
        size=fields["size"],
        content_type=fields["content_type"],
        sha256=fields["sha256"],
        version=fields["version"],
        updated_at=moment(fields["updated"]),
        metadata=fields["metadata"],
        previous_versions=tuple(
            chain.from_iterable(range(low, high + 1) for low, high in _ranges(fields["kept"]))
        ),
    )


def _ranges(kept: Iterable[Any]) -> list[tuple[int, int]]:
    """The first and last of each range of kept versions. Format 1 lists each version alone."""
    return [(item, item) if type(item) is int else (item[0], item[1]) for item in kept]


def _joined(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The ranges as they are stored, so that a row does not grow with each version that is kept."""
    joined: list[list[int]] = []
    for low, high in ranges:
        if joined and joined[-1][1] + 1 == low:
            joined[-1][1] = high
        else:
            joined.append([low, high])
    return joined


def _check_content_type(content_type: object) -> str:
    """The content type, which must be one line of ASCII because it goes into a header."""
    if not isinstance(content_type, str) or not _CONTENT_TYPE.fullmatch(content_type.strip()):
        raise InvalidValueError(f"{content_type!r:.80} is not a content type, such as text/plain.")
    return content_type.strip()
