"""The rules for ids and artifact names, and where everything lives in a bucket.

s3store.txt                                  marks the root of an archive
heads/KIND/SLUG                              a journal's head
objects/KIND/SLUG/LABEL~EPOCH-TOKEN          its segments and blobs
marks/KIND/INDEX/RANK~SLUG~EPOCH-TOKEN       its markers
outputs/SLUG~RANK-TOKEN                      a save of an output that no conversation owns
outputs/SLUG~RANK-is-deleted, -is-expired    its tombstone
notes/gc-I-of-N                              what one worker's last gc saw; only a hint
scopes/SLUG/...                              the same again, for a scope
"""

import hashlib
import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from s3store.errors import InvalidNameError

Id = str | int
Tombstone = Literal["deleted", "expired"]

ID_MAX_BYTES = 512
NAME_MAX_LENGTH = 200
SCOPE_MAX_DEPTH = 6  # Keeps the longest key under S3's 1,024 bytes.
ROOT_KEY = "s3store.txt"

# Lower case only, and no device names, so that no file system confuses two slugs.
_PLAIN = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")
_NAME = re.compile(rf"[A-Za-z0-9._/-]{{1,{NAME_MAX_LENGTH}}}")
_SLUG = r"[a-z0-9_-]+"
_STAMP = r"~\d+-[0-9a-f]{16}"
_SCOPES = rf"(?P<scope>(?:scopes/{_SLUG}/)*)"


class Kind(StrEnum):
    """What a journal holds; also its folder."""

    CONVERSATION = "conversations"
    PLAN = "plans"
    POLICY = "retention"
    RESERVED = "reserved"
    RUN = "runs"
    STORE = "stores"
    THREAD = "checkpoints"

    @property
    def noun(self) -> str:
        nouns = {Kind.THREAD: "checkpoint thread", Kind.RESERVED: "reserved store"}
        return nouns.get(self, self.removesuffix("s"))


_KIND = f"(?P<kind>{'|'.join(Kind)})"
_OWNED_KEYS = (
    re.compile(rf"{_SCOPES}heads/{_KIND}/(?P<slug>{_SLUG})"),
    re.compile(rf"{_SCOPES}objects/{_KIND}/(?P<slug>{_SLUG})/[\w.!-]+{_STAMP}"),
    re.compile(rf"{_SCOPES}marks/{_KIND}/{_SLUG}/\d+~(?P<slug>{_SLUG}){_STAMP}"),
)
_OUTPUT_KEY = re.compile(
    rf"{_SCOPES}outputs/(?P<slug>{_SLUG})~(?P<micros>\d{{17}})-"
    r"(?:[0-9a-f]{16}|is-(?P<tombstone>deleted|expired))"
)
_NOTES_KEY = re.compile(rf"{_SCOPES}notes/gc-\d+-of-(?P<workers>\d+)")


def check_id(id: object, what: str = "id") -> str:
    """The id as a string, or `InvalidNameError`."""
    if isinstance(id, int) and not isinstance(id, bool) and id.bit_length() < 4 * ID_MAX_BYTES:
        id = str(int(id))
    if not isinstance(id, str):
        raise InvalidNameError(f"The {what} must be a string or an int, not {type(id).__name__}.")
    if not 0 < len(id[: ID_MAX_BYTES + 1].encode(errors="surrogatepass")) <= ID_MAX_BYTES:
        raise InvalidNameError(f"The {what} must be 1 to {ID_MAX_BYTES} bytes, not {id[:40]!r}.")
    return str.__str__(id)  # A plain str, also from an enum.


def valid_name(name: object) -> bool:
    """Whether this may name an artifact.

    >>> valid_name("a/b.txt"), valid_name("../b.txt")
    (True, False)
    """
    return (
        isinstance(name, str)
        and _NAME.fullmatch(name) is not None
        and {"", ".", ".."}.isdisjoint(name.split("/"))
    )


def check_name(name: str) -> str:
    if not valid_name(name):
        raise InvalidNameError(
            f"{name!r:.80} is not an artifact name: use 1 to {NAME_MAX_LENGTH} of "
            "A-Z a-z 0-9 . _ - / with no empty, '.' or '..' segment."
        )
    return str.__str__(name)


def digest(text: str) -> str:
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
    return key.rpartition("~")[0]


@dataclass(frozen=True, slots=True)
class Scope:
    """A prefix that holds a whole set of collections."""

    prefix: str = ""
    names: tuple[str, ...] = field(default=(), compare=False)
    """Empty if the scope was found by listing."""

    def child(self, name: Id) -> "Scope":
        name = check_id(name, "scope name")
        if len(self.names) >= SCOPE_MAX_DEPTH:
            raise InvalidNameError(f"Scopes nest at most {SCOPE_MAX_DEPTH} deep.")
        return Scope(f"{self.children}{slug(name)}/", (*self.names, name))

    def address(self, kind: Kind, id: Id) -> "Address":
        id = check_id(id, f"{kind.noun} id")
        return Address(self, kind, slug(id), id)

    def heads(self, kind: Kind) -> str:
        return f"{self.prefix}heads/{kind}/"

    def marks(self, kind: Kind, index: str) -> str:
        return f"{self.prefix}marks/{kind}/{index}/"

    @property
    def children(self) -> str:
        return f"{self.prefix}scopes/"

    @property
    def outputs(self) -> str:
        return f"{self.prefix}outputs/"

    @property
    def slugs(self) -> list[str]:
        return self.prefix.split("/")[1::2]

    @property
    def parent(self) -> "Scope | None":
        if not self.prefix:
            return None
        return Scope(self.prefix.removesuffix(f"scopes/{self.slugs[-1]}/"), self.names[:-1])

    def notes(self, worker: int, workers: int) -> str:
        return f"{self.prefix}notes/gc-{worker}-of-{workers}"

    def output_copies(self, id: str) -> str:
        """The prefix of every save of one output."""
        return f"{self.outputs}{slug(id)}~"


ROOT = Scope()


@dataclass(frozen=True, slots=True)
class Address:
    """Where one journal lives."""

    scope: Scope
    kind: Kind
    slug: str
    id: str | None = field(default=None, compare=False)
    """None if the journal was found by listing."""

    def __str__(self) -> str:
        return f"{self.kind.noun} {self.id or self.slug!r}"

    @property
    def head(self) -> str:
        return self.scope.heads(self.kind) + self.slug

    def object_stem(self, label: str) -> str:
        return f"{self.scope.prefix}objects/{self.kind}/{self.slug}/{label.replace('/', '!')}"

    def marker_stem(self, index: str, rank: str) -> str:
        return f"{self.scope.marks(self.kind, index)}{rank}~{self.slug}"

    # Heads hold keys relative to their scope, so a scope's folder is an archive in its own right.

    def relative(self, key: str) -> str:
        return key.removeprefix(self.scope.prefix)

    def absolute(self, name: str) -> str:
        return self.scope.prefix + name


def owner(key: str) -> Address | None:
    """The journal whose head, object or marker this is; None for any other key."""
    for pattern in _OWNED_KEYS:
        if match := pattern.fullmatch(key):
            return Address(Scope(match["scope"]), Kind(match["kind"]), match["slug"])
    return None


@dataclass(frozen=True, slots=True)
class OutputKey:
    """The parts of the key of one save of an output, or of its tombstone."""

    scope: Scope
    slug: str
    saved: float
    tombstone: str | None


def output_key(scope: Scope, id: str, saved: float, token: str) -> str:
    return f"{scope.output_copies(id)}{rank(saved)}-{token}"


def tombstone_key(save: str, until: float, tombstone: Tombstone) -> str:
    """A key that sorts above every save of the same output up to that time."""
    return f"{stem(save)}~{rank(until)}-is-{tombstone}"


def parse_output_key(key: str) -> OutputKey | None:
    if not (match := _OUTPUT_KEY.fullmatch(key)):
        return None
    saved = int(match["micros"]) / 1e6
    return OutputKey(Scope(match["scope"]), match["slug"], saved, match["tombstone"])


def notes_workers(key: str) -> int | None:
    """How many workers shared the gc that left these notes; None for any other key."""
    match = _NOTES_KEY.fullmatch(key)
    return int(match["workers"]) if match else None
