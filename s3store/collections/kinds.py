"""What upkeep, the command line and the dashboard know of each kind of record.

A kind is described once, by a subclass of `JournalKind` in the module of its collection, and
`@register` makes it known. With only its names given, its records are swept, checked, measured,
copied and erased. Each attribute or method that it overrides adds one thing, such as holds, expiry
or tables in an export.

A kind whose records are too many and too simple for a journal each is an `ObjectKind` instead.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from s3store import codec, names
from s3store.buckets.base import Listed
from s3store.collections.tables import Slice
from s3store.journal import forms
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.head import TOMBSTONE_SIZE, lists_trash, may_be_trashed, may_have_trash
from s3store.journal.journal import Journal
from s3store.journal.trash import Part
from s3store.journal.view import MissingKeys, Stale, View
from s3store.names import Address, Id, Scope
from s3store.readable import MessageList, Messages

if TYPE_CHECKING:
    from s3store.collections.policy import Policy

T = TypeVar("T")
K = TypeVar("K", bound="Kind", covariant=True)
Described = TypeVar("Described", bound="Kind")

Rows = Iterator[tuple[str, dict[str, Any]]]
"""The rows that a record exports, each with the name of its table."""
LARGE = 2**20
"""From this many stored bytes a record takes much memory, so a job reads only a few at once."""


@dataclass(slots=True)
class ListedRecord(Generic[K]):
    """All that a listing of the bucket shows of one record."""

    kind: K
    address: Address
    head: Listed | None = None
    """The object that says what the record is: a journal's head, or else the newest object."""
    objects: list[Listed] = field(default_factory=list)
    """Its other objects, whether they are in use or not."""
    trash: list[Listed] = field(default_factory=list)
    """What a record of an `ObjectKind` has in the trash. It is not among its `entries`."""

    @property
    def live(self) -> bool:
        """Whether the record exists, as far as a listing can tell. See `may_be_trashed`."""
        return self.head is not None and not self.kind.is_tombstone(self.head)

    @property
    def may_have_trash(self) -> bool:
        """Whether it may have anything in the trash. For a journal, only a read proves it."""
        sealed = (lists_trash(entry.key) for entry in self.objects if self._head_size)
        return bool(self.trash) or may_have_trash(self._head_size) or any(sealed)

    @property
    def may_be_trashed(self) -> bool:
        """Whether it may be a journal that looks `live`, but has nothing other than trash."""
        return may_be_trashed(self._head_size)

    @property
    def _head_size(self) -> int:
        return self.head.size if self.head and isinstance(self.kind, JournalKind) else 0

    @property
    def key(self) -> str:
        """The key under which to report on the record."""
        return self.head.key if self.head else self.kind.key(self.address)

    @property
    def etag(self) -> str:
        """The head's ETag; empty if there is no head, or if the bucket lists no ETags."""
        return self.head.etag if self.head else ""

    @property
    def entries(self) -> list[Listed]:
        """All of its objects, with the head last."""
        return [*self.objects, self.head] if self.head else self.objects

    @property
    def bytes(self) -> int:
        """The stored size of all of its objects."""
        return sum(entry.size for entry in self.entries)


class Kind(ABC):
    """What every kind of record says of itself, however it is stored."""

    folder: ClassVar[str]
    """Stands for the kind in keys, in an `Address` and in `du`: lower-case letters, in plural."""
    name: ClassVar[str]
    """Stands for one record in reports and commands."""
    noun: ClassVar[str] = ""
    """What messages call one record, if its `name` would not be clear."""
    plural: ClassVar[str] = ""
    """What messages call several, if not their `folder`."""
    table_names: ClassVar[Sequence[str]] = ()
    """The typed tables in which its `slices` have rows. Search and SQL need at least one."""
    derived: ClassVar[bool] = False
    """Whether its records are made from others, and so are not copied or reported as data."""

    def slug(self, id: str) -> str:
        """How an id stands in keys. It must be unique to the id, and match `[a-z0-9_-]+`."""
        return names.slug(id)

    def address(self, scope: Scope, id: Id) -> Address:
        """Where the record with this id lives."""
        return scope.address(self.folder, id)

    def age_limit(self, policy: "Policy", unfinished: bool) -> timedelta | None:
        """How long after its last write a record expires under the policy. None is never."""
        return None

    @abstractmethod
    def prefix(self, scope: Scope) -> str:
        """The prefix under which each record of one scope has a key."""

    def key(self, address: Address) -> str:
        """A key, or the start of some, that stands for the record and never changes."""
        return self.prefix(address.scope) + address.slug

    @abstractmethod
    def add(self, record: "ListedRecord[Kind]", entry: Listed) -> None:
        """Put an object in its place in the record. Objects come in the order of their keys."""

    @abstractmethod
    def is_tombstone(self, head: Listed) -> bool:
        """Whether this head says that its record was deleted."""

    @abstractmethod
    def scope_names(self, engine: Engine, address: Address, entry: Listed) -> Sequence[str] | None:
        """The names of the scopes that this object records; None if it is not one that does."""


class Trimming(NamedTuple):
    """How `gc` removes old entries from a record that it keeps. That is no user's write."""

    setting: int
    """The number from the policy, if any, on which `due` depends."""
    due: Callable[[View], float]
    """From when there is something to remove: 0 for at once, and infinity for never. `gc` does not
    read an unchanged record again before then."""
    apply: Callable[[Draft], int]
    """Removes the entries, and returns how many."""
    reason: Callable[[int], str]
    """Given how many entries were removed, says in words what they were, for the report."""
    rule: str = "ttl"
    """What the trash calls the rule, such as `keep_checkpoints`."""


class PinnedJournal(Journal):
    """A journal whose reads all see one head, so that they agree and need no request for it."""

    def __init__(self, engine: Engine, view: View) -> None:
        super().__init__(engine, view.address)
        self.view = view

    def read(self, reader: Callable[[View], T], *, listed_etag: str = "") -> T:
        """Apply `reader` to the pinned head."""
        return reader(self.view)


class JournalKind(Kind):
    """A kind whose records are each one journal."""

    id_max_bytes: ClassVar[int] = names.ID_MAX_BYTES
    """How long a record's id may be."""
    facts: ClassVar[type] = forms.Fields
    """The stored form of a record's facts, as a subclass of `forms.Fields`."""
    holdable: ClassVar[bool] = False
    """Whether users can put a record on hold."""
    restorable: ClassVar[bool] = False
    """Whether users can name a record to `trash.restore` even though it cannot be held."""
    by_recency: ClassVar[bool] = False
    """Whether records are listed by their last write, which `gc` and `copy` then keep cheap."""
    has_messages: ClassVar[bool] = False
    """Whether it has `messages`, so that `archive.readable` looks for an id among its records."""
    links: ClassVar[Sequence[tuple[str, str]]] = ()
    """The facts that hold the id of another record in the scope, each with that record's folder.
    A record does not expire while one that is kept links to it."""
    namesakes: ClassVar[Sequence[str]] = ()
    """The folders of the kinds in which a record links to the one with the same id as itself."""

    head_tells_unfinished: ClassVar[bool] = True
    """Whether `unfinished` needs only the head. If not, `gc` asks it only of an old record."""

    @property
    def cited_folders(self) -> set[str]:
        """The folders of the kinds to which its records can link."""
        return {*self.namesakes, *(folder for _, folder in self.links)}

    def cited(self, address: Address, facts: Mapping[str, Any]) -> list[Address]:
        """The records to which one with these facts links, whether or not they exist."""
        ids = ((folder, facts.get(fact)) for fact, folder in self.links)
        linked = [address.scope.address(folder, id) for folder, id in ids if id]
        return linked + self.namesakes_of(address) if facts else []

    def namesakes_of(self, address: Address) -> list[Address]:
        """The records that it links to because they have its id. That is known without a read."""
        return [replace(address, kind=folder) for folder in self.namesakes]

    def unfinished(self, view: View) -> bool:
        """Whether the record is of work that has not ended. This is passed on to `age_limit`."""
        return False

    def trimming(self, policy: "Policy") -> Trimming | None:
        """What `gc` removes from within a record under the policy, if anything."""
        return None

    def removed(self, before: View, after: View) -> Part | None:
        """What `before` has and `after` lacks, for the trash. A kind that trims must define it."""
        return None

    def put_back(self, draft: Draft, part: View) -> Part | None:
        """Merge what `removed` gave into the record, or begin one with it.

        Returns what did not fit. If none of it fits, it changes nothing and raises `ConflictError`.
        """
        raise NotImplementedError

    def after_restore(self, draft: Draft) -> None:
        """Adapt a record that has come back from the trash to its id, which may be a new one."""

    def rows(self, pinned: PinnedJournal) -> Rows:
        """The record's rows in an export. They take about as much space as its content."""
        return iter(())

    def rows_with_history(self, pinned: PinnedJournal) -> Rows:
        """The same, with the earlier versions that `rows` leaves out because they repeat much."""
        return self.rows(pinned)

    def slices(self, pinned: PinnedJournal) -> Iterable[Slice]:
        """The record's items for search and SQL. What they have is read only when it is wanted."""
        return ()

    def messages(self, pinned: PinnedJournal, *, subgraphs: bool = False) -> Messages:
        """The record's messages in the plain form. `subgraphs` adds those of a graph's inner calls.

        They are read from the pinned journal as they are asked for.
        """
        return MessageList()

    def verify(self, view: View) -> None:
        """Raise `CorruptError` for damage that the checks of any journal would not find."""

    def needs_hints(self, record: "ListedJournal") -> bool:
        """Whether listings find this record cheaply only through the kind's own hints."""
        return False

    def write_hints(self, engine: Engine, scope: Scope) -> None:
        """Renew those hints. `gc` and `copy` call this for a scope that has or needs them."""

    def after_release(self, draft: Draft) -> None:
        """Tidy the record after a hold is released, and the content that it kept is deleted."""

    def prefix(self, scope: Scope) -> str:
        """The prefix of the heads."""
        return scope.heads(self.folder)

    def add(self, record: ListedRecord[Kind], entry: Listed) -> None:
        """File the object as the record's head, or as one of its segments, blobs and markers."""
        if entry.key == record.address.head:
            record.head = entry
        else:
            record.objects.append(entry)

    def is_tombstone(self, head: Listed) -> bool:
        """Whether the head has a tombstone's size, which no other head has."""
        return head.size == TOMBSTONE_SIZE

    def scope_names(self, engine: Engine, address: Address, entry: Listed) -> Sequence[str] | None:
        """The names of the scopes, which every head but a tombstone has."""
        if entry.key != address.head or self.is_tombstone(entry):
            return None
        head = Journal(engine, address).read(lambda view: view.head)
        return head.scope if head.facts or head.has_trash else None


class Verdict(NamedTuple):
    """The decision to remove a record of an `ObjectKind`, and any write to it that is under way."""

    until: float
    """Writes that began up to this time go too, whenever they land."""
    by_age: bool
    """Whether the record expired, as opposed to being deleted or erased."""
    to_trash: timedelta | None = None
    """If the record goes to the trash, the age limit that sent it there."""


class TrashedObject(NamedTuple):
    """One write of a record of an `ObjectKind`, in the trash."""

    id: str
    kept: float
    """When it went to the trash."""
    limit: timedelta | None
    """The age limit that sent it there, if one did."""
    object: Listed


class ObjectKind(Kind):
    """A kind whose records are plain objects, of which the one with the highest key counts.

    Such a record has no commits, so it takes no holds or leases. A method that reads an object
    lets `Missing` through, and `current` then repeats it on whatever replaced that object.
    """

    @abstractmethod
    def address_of(self, key: str) -> Address | None:
        """The record that this key belongs to; None for a key of any other kind."""

    @abstractmethod
    def find(self, engine: Engine, address: Address) -> "ListedObjects":
        """List one record."""

    @abstractmethod
    def written(self, record: "ListedObjects") -> float:
        """When a user last wrote the record."""

    @abstractmethod
    def verify(self, engine: Engine, record: "ListedObjects", read_data: bool) -> Sequence[str]:
        """Raise `CorruptError` for any damage. Returns the names of the record's scopes."""

    @abstractmethod
    def rows(self, engine: Engine, record: "ListedObjects") -> tuple[Sequence[str], Rows]:
        """The names of the record's scopes, and its rows in an export."""

    @abstractmethod
    def version(self, entry: Listed) -> tuple[float, str]:
        """When the write in this object began, and its token. They are the same in every copy."""

    def created(self, entry: Listed) -> float:
        """When the object's content was first written. A restore from the trash keeps that time."""
        return self.version(entry)[0]

    @abstractmethod
    def copy(
        self, engine: Engine, record: "ListedObjects", target: Engine, there: "ListedObjects"
    ) -> None:
        """Copy the record's head to `there` in the target, and delete any object that hides it."""

    @abstractmethod
    def has_garbage(self, record: "ListedObjects", now: float) -> bool:
        """Whether `remove` would delete anything of the record even without a verdict."""

    @abstractmethod
    def remove(
        self, engine: Engine, records: Sequence[tuple["ListedObjects", Verdict | None]]
    ) -> dict[str, str]:
        """Remove the records that have a verdict, and the garbage of all. Returns failures."""

    @abstractmethod
    def find_with_trash(self, engine: Engine, address: Address) -> "ListedObjects":
        """List one record and its trash."""

    @abstractmethod
    def put_in_trash(
        self, engine: Engine, record: "ListedObjects", limit: timedelta | None
    ) -> None:
        """Copy the record to the trash. The copy counts once the original is no longer the head."""

    @abstractmethod
    def trashed(self, record: "ListedObjects") -> list[TrashedObject]:
        """The items of the record's `trash` that count, oldest first. The rest is garbage."""

    @abstractmethod
    def identify(self, engine: Engine, entry: Listed) -> tuple[str, Sequence[str]]:
        """The id of the record that this object holds, and the names of its scopes."""

    @abstractmethod
    def restore(
        self, engine: Engine, record: "ListedObjects", item: TrashedObject, target: Address
    ) -> None:
        """Move an item from the trash to `target`. Raises `ConflictError` if that exists."""

    def slices(
        self, engine: Engine, record: "ListedObjects"
    ) -> tuple[Sequence[str], str, Iterable[Slice]]:
        """The names of the record's scopes, its id, and its items for search and SQL."""
        return (), record.address.slug, ()

    def add(self, record: ListedRecord[Kind], entry: Listed) -> None:
        """Make the object the record's head, and the head so far one of its other objects."""
        if record.head:
            record.objects.append(record.head)
        record.head = entry

    def current(
        self, engine: Engine, record: "ListedObjects", reader: Callable[["ListedObjects"], T]
    ) -> T | None:
        """Apply `reader` to the record, or to what has replaced it. None if it has been removed."""
        missing_keys = MissingKeys()
        while record.live:
            with suppress(Stale), missing_keys.judged():
                return reader(record)
            record = self.find(engine, record.address)
        return None


ListedJournal = ListedRecord[JournalKind]
ListedObjects = ListedRecord[ObjectKind]

_kinds: dict[str, Kind] = {}


def register(description: type[Described]) -> type[Described]:
    """A class decorator that makes a kind known to every archive in this process."""
    kind = description()
    if kind.folder in _kinds:
        raise ValueError(f"There is a kind with the folder {kind.folder!r} already.")
    _kinds[kind.folder] = kind
    if isinstance(kind, JournalKind):
        names.JOURNALS[kind.folder] = names.Naming(
            kind.noun or kind.name, kind.slug, kind.id_max_bytes
        )
        forms.FACTS[kind.folder] = forms.Form(f"the {kind.noun or kind.name}", kind.facts)
    return description


def every() -> list[Kind]:
    """All kinds, in the order of their names."""
    return sorted(_kinds.values(), key=lambda kind: kind.name)


def journals() -> list[JournalKind]:
    """The kinds whose records are journals."""
    return [kind for kind in every() if isinstance(kind, JournalKind)]


def holdable() -> dict[str, JournalKind]:
    """The kinds that can be put on hold, by name."""
    return {kind.name: kind for kind in journals() if kind.holdable}


def restorable() -> list[Kind]:
    """The kinds that the trash can have: those with content of a user's."""
    return [k for k in every() if not isinstance(k, JournalKind) or k.holdable or k.restorable]


def named(typed: object, choices: Iterable[Described]) -> Described | None:
    """The one of these kinds that a user means, by its name, its noun or its folder."""
    name = re.sub(r"[ _-]", " ", str(typed).strip().lower()).removesuffix("s")
    meant = (k for k in choices if name in (k.name, k.noun or k.name, k.folder.removesuffix("s")))
    return next(meant, None)


def of(address: Address) -> Kind:
    """The kind of the record at this address."""
    return _kinds[address.kind]


def of_journal(address: Address) -> JournalKind:
    """The kind of the journal at this address."""
    return cast(JournalKind, of(address))


def locate(key: str) -> Address | None:
    """The record that a key belongs to; None for any key that is no record's."""
    if address := names.owner(key):
        return address
    found = (kind.address_of(key) for kind in _kinds.values() if isinstance(kind, ObjectKind))
    return next(filter(None, found), None)


def columns(instance: Any, *free_form: str) -> dict[str, Any]:
    """The public fields of a dataclass or model as a row, with the `free_form` ones as JSON."""
    fields = getattr(instance, "__dataclass_fields__", None) or vars(instance)
    values = {name: getattr(instance, name) for name in fields if not name.startswith("_")}
    return values | {name: json_text(getattr(instance, name)) for name in free_form}


def json_text(value: Any) -> str:
    """Any value as plain JSON, so that its column has one type whatever framework wrote it."""
    return codec.dump_tree(codec.to_jsonable(value)).decode()
