"""Stored forms: what a piece of stored JSON must look like, checked where it is decoded.

A form is declared apart from the classes that use it, usually as a subclass of `Fields`. Code that
has a value from a form can rely on its shape, so any other exception is a bug and is left as it
is. Fields that a form does not name are allowed, because a later release may have added them.

>>> class Note(Fields):
...     words: Count
>>> NOTE = Form("a note", Note)
>>> NOTE.load("notes/1", b'{"words": 7, "colour": "red"}')
{'words': 7}
>>> try:
...     NOTE.load("notes/1", b'{"words": "seven"}')
... except CorruptError as damage:
...     print(damage.key, "-", damage.reason)
notes/1 - a note has no valid `words`
"""

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, overload

from pydantic import ConfigDict, FailFast, Field, Strict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict, is_typeddict

from s3store import codec
from s3store.cache import cached_property
from s3store.codec import Tree
from s3store.errors import CorruptError, InvalidValueError

T = TypeVar("T")

Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Time = Annotated[float, Field(strict=True, ge=0, le=1e11)]
"""Unix seconds, within the years that a `datetime` can hold."""
Many: TypeAlias = Annotated[list[T], Strict(), FailFast()]
"""A list whose check stops at the first bad item, so that a million do not make as many errors."""
Array: TypeAlias = Annotated[T, Strict(False)]
"""Wraps a tuple type, for a JSON array of fixed length."""
Unknown: TypeAlias = dict[str, Any]
"""Stored fields that this release does not know, and writes back as it found them."""


@with_config(ConfigDict(strict=True))
class Fields(TypedDict):
    """The base of the form of a JSON object. No value is converted: "7" is not a count."""


class Form(Generic[T]):
    """Decodes stored JSON of one shape.

    Each method takes the key of the object that the JSON came from, and raises `CorruptError` for
    that key if the JSON does not fit. The error names `what` was malformed, and quotes none of it.
    """

    @overload
    def __init__(self, what: str, shape: type[T]) -> None: ...
    @overload
    def __init__(self, what: str, shape: object) -> None: ...
    def __init__(self, what: str, shape: Any) -> None:
        self._what, self._shape, self._has_fields = what, shape, is_typeddict(shape)

    def load(self, key: str, line: bytes) -> T:
        """The value that `codec.dumps` wrote as `line`, without the fields that are unknown."""
        try:
            return self._validate(codec.loads(line))
        except ValueError as error:
            raise self._damage(key, error) from None

    def load_tree(self, key: str, line: bytes) -> Tree:
        """The line's JSON as it is, tags and unknown fields included, only to be stored again."""
        tree = self.parse(key, line)
        if codec.is_plain(line):
            self.check(key, tree)
        else:
            self.unpack(key, tree)
        return tree

    def parse(self, key: str, line: bytes) -> Tree:
        """The line's JSON, of which nothing is checked yet but that it is JSON."""
        try:
            return codec.load_tree(line)
        except ValueError:
            raise self._damage(key) from None

    def unpack(self, key: str, tree: Tree, *, skip: str = "") -> T:
        """Like `load`, for JSON that is parsed already. The result shares nothing with it.

        The field `skip` comes back as None, which saves copying a large one that is not needed.
        """
        if self._has_fields and type(tree) is not dict:
            raise self._damage(key)
        if skip and skip in tree:
            tree = tree | {skip: None}
        try:
            return self._validate(codec.unpack(tree))
        except ValueError as error:
            raise self._damage(key, error) from None

    def check(self, key: str, value: object) -> T:
        """Like `load`, for a value that is decoded already."""
        try:
            return self._validate(value)
        except ValidationError as error:
            raise self._damage(key, error) from None

    def split(self, key: str, value: Any) -> tuple[T, Unknown]:
        """Like `check`, and also the unknown fields, for a caller that must carry them along."""
        known: Any = self.check(key, value)
        unknown = {name: value[name] for name in value if name not in known}
        return known, unknown and carried(key, unknown)

    @cached_property
    def _validate(self) -> Callable[[object], T]:
        """Built at the first use, because a program needs few of the forms."""
        return TypeAdapter(self._shape).validator.validate_python

    def _damage(self, key: str, error: ValueError | None = None) -> CorruptError:
        path = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
        # Any name but a declared one is part of the content.
        if path and self._has_fields and path[0] in self._shape.__annotations__:
            return CorruptError(key, f"{self._what} has no valid `{path[0]}`")
        return CorruptError(key, f"{self._what} is malformed")


def carried(key: str, value: T) -> T:
    """A value that was read from `key`, if it can be written back within any part of a head."""
    try:
        codec.pack([[[[value]]]])  # A segment's description lies this deep.
    except InvalidValueError:
        raise CorruptError(key, "a value is nested too deeply") from None
    return value


def dump(key: str, tree: Tree) -> bytes:
    """The JSON of a tree that was read from `key`, which may be deeper than any that we write."""
    try:
        return codec.dump_tree(tree)
    except TypeError:
        raise CorruptError(key, "a value is nested too deeply") from None


VALUE: Form[Any] = Form("a value", Any)
"""A user's own value, which may have any shape."""
COUNT: Form[int] = Form("a count", Count)
OBJECT: Form[dict[str, Any]] = Form("a value", Annotated[dict[str, Any], Strict()])
"""A JSON object with any fields."""

FACTS: dict[str, Form[Any]] = {}
"""The form of each kind's facts, by the kind's folder. `kinds.register` fills it."""
