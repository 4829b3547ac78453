"""What all collections share: their place in the archive, and checks of common arguments."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from s3store import codec, names
from s3store.collections.kinds import PinnedJournal
from s3store.collections.writer import Revision, Writer
from s3store.errors import InvalidValueError, StaleError, TooLargeError
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.layer import Row
from s3store.journal.section import SectionDraft
from s3store.journal.view import View
from s3store.names import Id
from s3store.settings import Settings

T = TypeVar("T")


class Prepared(NamedTuple):
    """A row that was checked and encoded before any request."""

    id: str
    minted: bool
    """Whether the archive has just made up the id."""
    value: bytes

    def write(self, section: SectionDraft) -> Row:
        """Put the row in the section. A newly made id cannot be there, so it is not looked up."""
        return (section.append if self.minted else section.put)(self.id, self.value)


class Collection:
    """The base of the collections: an engine, a scope, and ways to read and change a record."""

    kind: ClassVar[str]
    """The folder of the kind whose journals hold the collection's records."""
    _pinned: PinnedJournal | None = None

    def __init__(self, engine: Engine, scope: names.Scope) -> None:
        self._engine, self._scope = engine, scope
        self._limit = engine.settings.record_max_bytes

    @property
    def settings(self) -> Settings:
        """The settings with which the archive was opened."""
        return self._engine.settings

    @classmethod
    def _as_of(cls, pinned: PinnedJournal) -> Self:
        """A collection in which every read sees the pinned journal, whatever id it is given."""
        collection = cls(pinned.engine, pinned.address.scope)
        collection._pinned = pinned
        return collection

    def _journal(self, id: Id) -> Journal:
        return self._pinned or Journal(self._engine, self._scope.address(self.kind, id))

    def _read(self, id: Id, reader: Callable[[View], T], writer: Writer | None) -> T:
        """Read the record. A writer that has not read yet guards it from this point."""
        if writer is None:
            return self._journal(id).read(reader)
        return _checked_writer(writer)._read(self._journal(id), self._revision, reader)

    def _commit(
        self, id: Id, change: Callable[[Draft], T], writer: Writer | None, linger: float = 0.0
    ) -> T:
        """Change the record. With a writer, raise `StaleError` if someone else has written."""
        if writer is None:
            return self._journal(id).commit(change, linger=linger)
        return _checked_writer(writer)._commit(self._journal(id), self._revision, change, linger)

    def _revision(self, view: View, line: str) -> Revision:
        """The value that a `Writer` compares: the record's version, or that of one `line`."""
        if line:
            raise InvalidValueError(
                f"A {names.JOURNALS[self.kind].noun} has no lines. Leave out line=."
            )
        return self._version(view)

    def _version(self, view: View) -> int:
        version: int = view.facts.get("version", 0)
        return version

    def _encode(self, **fields: Any) -> bytes:
        """The fields as one row's value. An error names a bad value's path, from its field down."""
        line = codec.dump_tree(codec.pack_fields(fields, self._limit))
        check_size("A value", len(line), "record_max_bytes", self._limit)
        return line

    def _prepared(self, id: Id | None, what: str, fields: dict[str, Any]) -> Prepared:
        key = self._engine.runtime.token() if id is None else names.check_id(id, what)
        return Prepared(key, id is None, self._encode(**fields))

    def _delete(self, id: Id, if_version: int | None = None) -> None:
        def change(draft: Draft) -> None:
            draft.require(or_trash=True)
            if if_version is not None:  # Without it, not even damaged facts stop a delete.
                check_version(draft.address, self._version(draft), if_version)
            draft.delete()

        self._journal(id).commit(change)


class Model(BaseModel):
    """The base of the values that users build and save, such as a `Run` or a `ToolCall`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def _checked(cls, fields: "Self | Mapping[str, Any]") -> Self:
        """Validate the model again, as `model_copy` and `model_construct` validate nothing."""
        try:
            return cls.model_validate(vars(fields) if isinstance(fields, cls) else fields)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, (cls.__name__, *first["loc"])))
            raise InvalidValueError(f"{where}: {first['msg']}.") from None


IdField = Annotated[str, BeforeValidator(lambda id: names.check_id(id) if type(id) is int else id)]


def _checked_writer(writer: object) -> Writer:
    if not isinstance(writer, Writer):
        raise InvalidValueError(f"writer must be an `s3store.Writer`, not {type(writer).__name__}.")
    return writer


def as_bytes(data: object, what: str) -> bytes:
    """The bytes, or a str as UTF-8. `what` begins the error for anything else."""
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise InvalidValueError(f"{what} is bytes or a str, not {type(data).__name__}.")
    try:
        return data.encode()
    except UnicodeEncodeError as error:
        raise InvalidValueError(
            f"The text has half a surrogate pair at index {error.start}, which UTF-8 cannot "
            "hold. Pass bytes instead."
        ) from None


def check_size(what: str, size: int, setting: str, limit: int) -> None:
    """Raise `TooLargeError` if `what` is over the limit, which the named setting gives."""
    if size > limit:
        raise TooLargeError(
            f"{what} of {size:,} bytes is over the limit of {limit:,} ({setting}). "
            "Nothing was written.",
            limit,
        )


def check_count(name: str, number: int | None, least: int = 0, *, optional: bool = True) -> None:
    """Raise `InvalidValueError` unless the argument is an int from `least`, or an optional None."""
    if not (optional and number is None) and (type(number) is not int or number < least):
        raise InvalidValueError(f"{name} must be a whole number from {least}, not {number!r:.40}.")


def check_metadata(metadata: Mapping[str, Any] | None, what: str = "metadata") -> dict[str, Any]:
    """The metadata as a dict. Raises `InvalidValueError` unless its keys are strings."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or any(type(key) is not str for key in metadata):
        raise InvalidValueError(f"{what} must be a mapping with strings for keys.")
    return dict(metadata)


def check_version(what: object, version: int, expected: int | None) -> None:
    """Raise `StaleError` unless `expected` is None or the version. 0 means that it is absent."""
    if expected is not None and version != expected:
        found = f"is at version {version}" if version else "does not exist"
        wanted = f"version {expected}" if expected else "it to be new"
        raise StaleError(
            f"The {what} {found}, and this write expected {wanted}. "
            "Nothing was written; read it again and retry."
        )
