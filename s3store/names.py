"""The rules for ids and artifact names, and where everything lives in a bucket.

s3store.txt                                  marks the root of an archive
heads/KIND/SLUG                              a journal's head
heads/KIND/order.hints                       when some of those heads were written; only a hint
objects/KIND/SLUG/LABEL~EPOCH-TOKEN          its segments and blobs
marks/KIND/INDEX/RANK~SLUG~EPOCH-TOKEN       its markers
notes/gc-I-of-N                              what one worker's last gc saw; only a hint
notes/copy~PLACE                             what the last copy from that place saw; only a hint
erased/ID.AT.UNTIL.STATE[.STEP...]           an erasure mark
scopes/SLUG/...                              the same again, for a scope

KIND is the folder of a kind of journal. A kind that is no journal lays out a folder of its own.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from s3store.errors import InvalidNameError

Id = str | int
"""What users may give as the id of anything. An int stands for its decimal text."""

ID_MAX_BYTES = 512
NAME_MAX_LENGTH = 200
SCOPE_MAX_DEPTH = 6  # Keeps the longest key under S3's 1,024 bytes.
ROOT_KEY = "s3store.txt"

# Lower case only, and no device names, so that no file system confuses two slugs.
_PLAIN = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")
_NAME = re.compile(rf"[A-Za-z0-9._/-]{{1,{NAME_MAX_LENGTH}}}")
SLUG = r"[a-z0-9_-]+"
_STAMP = r"~\d+-[0-9a-f]{16}"
SCOPES = rf"(?P<scope>(?:scopes/{SLUG}/)*)"


class Naming(NamedTuple):
    """How the journals of one kind are named."""

    noun: str
    """What messages call one such journal, such as `conversation`."""
    slug: Callable[[str], str]
    """How an id stands in keys."""
    id_max_bytes: int


JOURNALS: dict[str, Naming] = {}
"""Each kind of journal, by its folder. `collections.kinds.register` fills this in."""

_KIND = r"(?P<kind>[a-z]+)"
_OWNED_KEYS = (
    re.compile(rf"{SCOPES}heads/{_KIND}/(?P<slug>{SLUG})"),
    re.compile(rf"{SCOPES}objects/{_KIND}/(?P<slug>{SLUG})/[\w.!-]+{_STAMP}"),
    re.compile(rf"{SCOPES}marks/{_KIND}/{SLUG}/\d+~(?P<slug>{SLUG}){_STAMP}"),
)
_HINTS_KEY = re.compile(rf"{SCOPES}heads/{_KIND}/order\.hints")
_NOTES_KEY = re.compile(rf"{SCOPES}notes/gc-\d+-of-(?P<workers>\d+)")
COPY_NOTES_KEY = re.compile(rf"{SCOPES}notes/copy~[0-9a-f]{{40}}")
ERASURE_KEY = re.compile(
    rf"{SCOPES}erased/(?P<id>[0-9a-f]{{16}})\.(?P<at>\d{{17}})\.(?P<until>\d{{17}})"
    r"\.(?P<state>begun|done|copied)(?P<path>(?:\.[0-9a-f]{24})*)"
)


def check_id(id: object, what: str = "id", max_bytes: int = ID_MAX_BYTES) -> str:
    """The id as a string, or `InvalidNameError`."""
    if isinstance(id, int) and not isinstance(id, bool) and id.bit_length() < 4 * ID_MAX_BYTES:
        id = str(int(id))
    if not isinstance(id, str):
        raise InvalidNameError(f"The {what} must be a string or an int, not {type(id).__name__}.")
    if not 0 < len(id[: max_bytes + 1].encode(errors="surrogatepass")) <= max_bytes:
        raise InvalidNameError(f"The {what} must be 1 to {max_bytes} bytes, not {id[:40]!r}.")
    return str.__str__(id)  # A plain str, also from an enum.


def valid_name(name: object) -> bool:
    """Whether the name is 1 to 200 of `A-Z a-z 0-9 . _ - /`, with no empty, `.` or `..` segment.

    >>> valid_name("a/b.txt"), valid_name("../b.txt")
    (True, False)
    """
    return (
        isinstance(name, str)
        and _NAME.fullmatch(name) is not None
        and {"", ".", ".."}.isdisjoint(name.split("/"))
    )


def check_name(name: str, advice: str = "") -> str:
    """The artifact name as a plain string, or `InvalidNameError`, which ends with the advice."""
    if not valid_name(name):
        raise InvalidNameError(
            f"{name!r:.80} is not an artifact name: use 1 to {NAME_MAX_LENGTH} of "
            f"A-Z a-z 0-9 . _ - / with no empty, '.' or '..' segment. {advice}".rstrip()
        )
    return str.__str__(name)


def digest(text: str) -> str:
    """A slug for any text, which cannot be the slug of a plain id."""
    return "_" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


def slug(id: str) -> str:
    """How an id stands in a key: as it is if short and plain, else hashed."""
    return id if _PLAIN.fullmatch(id) else digest(id)


def rank(time: float, *, newest_first: bool = False) -> str:
    """Digits that sort as the times do, or the other way round."""
    seconds, fraction = divmod(time, 1)  # Rounded as `datetime` does, so that the two agree.
    micros = min(max(int(seconds) * 10**6 + round(fraction * 1e6), 0), 10**17 - 1)
    return f"{10**17 - 1 - micros if newest_first else micros:017d}"


def stamp(stem: str, epoch: int, token: str) -> str:
    """The key of a journal's object: never used before, and bound to an epoch."""
    return f"{stem}~{epoch}-{token}"


def stem(key: str) -> str:
    """The key of an object without the epoch and token that make it unique."""
    return key.rpartition("~")[0]


def rank_in(marker: str) -> str:
    """The rank in the key of a marker."""
    return marker.rpartition("/")[2].partition("~")[0]


@dataclass(frozen=True, slots=True)
class Scope:
    """A prefix that holds a whole set of collections."""

    prefix: str = ""
    names: tuple[str, ...] = field(default=(), compare=False)
    """Empty if the scope was found by listing."""

    def child(self, name: Id) -> "Scope":
        """The scope of this name directly inside this one."""
        name = check_id(name, "scope name")
        if len(self.names) >= SCOPE_MAX_DEPTH:
            raise InvalidNameError(f"Scopes nest at most {SCOPE_MAX_DEPTH} deep.")
        return Scope(f"{self.children}{slug(name)}/", (*self.names, name))

    def address(self, kind: str, id: Id) -> "Address":
        """Where the journal of this kind and id lives."""
        naming = JOURNALS[kind]
        id = check_id(id, f"{naming.noun} id", naming.id_max_bytes)
        return Address(self, kind, naming.slug(id), id)

    def heads(self, kind: str) -> str:
        """The prefix of the heads of one kind."""
        return f"{self.prefix}heads/{kind}/"

    def order_hints(self, kind: str) -> str:
        """The key that tells when heads were written. A listing of the heads includes it."""
        return f"{self.heads(kind)}order.hints"

    def marks(self, kind: str, index: str) -> str:
        """The prefix of the markers in one index."""
        return f"{self.prefix}marks/{kind}/{index}/"

    @property
    def children(self) -> str:
        """The prefix of the scopes inside this one."""
        return f"{self.prefix}scopes/"

    @property
    def slugs(self) -> list[str]:
        """The slug of each scope from the root down to this one."""
        return self.prefix.split("/")[1::2]

    @property
    def parent(self) -> "Scope | None":
        """The scope around this one; None for the root."""
        if not self.prefix:
            return None
        return Scope(self.prefix.removesuffix(f"scopes/{self.slugs[-1]}/"), self.names[:-1])

    def upwards(self) -> Iterator["Scope"]:
        """This scope, the one around it, and so on up to the root."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def notes(self, worker: int, workers: int) -> str:
        """The key of the notes that one of so many `gc` workers keeps."""
        return f"{self.prefix}notes/gc-{worker}-of-{workers}"

    def copy_notes(self, place: str) -> str:
        """The key of the notes of copies into this scope, given the digest of their source."""
        return f"{self.prefix}notes/copy~{place.removeprefix('_')}"

    @property
    def erasures(self) -> str:
        """The prefix of the erasure marks that this scope stores."""
        return f"{self.prefix}erased/"


ROOT = Scope()


@dataclass(frozen=True, slots=True)
class Address:
    """Where one record lives. The methods give the keys of a journal."""

    scope: Scope
    kind: str
    """The folder of the record's kind."""
    slug: str
    id: str | None = field(default=None, compare=False)
    """None if the record was found by listing."""

    def __str__(self) -> str:
        return f"{self.noun} {self.id or self.slug!r}"

    @property
    def noun(self) -> str:
        """What messages call the record, such as `conversation`."""
        return JOURNALS[self.kind].noun if self.kind in JOURNALS else "record"

    @property
    def head(self) -> str:
        """The key of the head."""
        return self.scope.heads(self.kind) + self.slug

    def object_stem(self, label: str) -> str:
        """The key of a segment or a blob, before `stamp` completes it."""
        return f"{self.scope.prefix}objects/{self.kind}/{self.slug}/{label.replace('/', '!')}"

    @property
    def sign(self) -> str:
        """Where a writer asks others to give way. To the sweep it is an unreferenced object."""
        return stamp(self.object_stem("waiting"), 0, "0" * 16)

    def marker_stem(self, index: str, rank: str) -> str:
        """The key of a marker, before `stamp` completes it."""
        return f"{self.scope.marks(self.kind, index)}{rank}~{self.slug}"

    def relative(self, key: str) -> str:
        """A key as a head holds it: without the scope, so that a scope can be opened by its URL."""
        return key.removeprefix(self.scope.prefix)

    def absolute(self, name: str) -> str:
        """The key for a name that a head holds."""
        return self.scope.prefix + name


def owner(key: str) -> Address | None:
    """The journal whose head, object or marker this is; None for any other key."""
    for pattern in _OWNED_KEYS:
        if (match := pattern.fullmatch(key)) and match["kind"] in JOURNALS:
            return Address(Scope(match["scope"]), sys.intern(match["kind"]), match["slug"])
    return None


def order_hints_of(key: str) -> tuple[Scope, str] | None:
    """The scope and the kind whose order this key gives hints on; None for any other key."""
    match = _HINTS_KEY.fullmatch(key)
    return (Scope(match["scope"]), match["kind"]) if match and match["kind"] in JOURNALS else None


def notes_workers(key: str) -> int | None:
    """How many workers shared the gc that left these notes; None for any other key."""
    match = _NOTES_KEY.fullmatch(key)
    return int(match["workers"]) if match else None
