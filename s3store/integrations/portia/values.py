"""Objects as plain data, with a note of their classes beside it, and back again.

Portia's own JSON turns every value into a string and forgets some clarifications' classes.
Nothing here imports a module: a class comes back only if the program has loaded it already.
"""

import dataclasses
import sys
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

from pydantic import AnyUrl, BaseModel

from s3store import codec

Types = dict[str, Any]
"""`class`: the object's own, as `module:name`. `items`: the same for what it holds, by key."""

_MAX_DEPTH = 60  # The note is twice as deep as the data, and must stay within the codec's limit.


class _Unloaded(dict[str, Any]):
    """The fields of an object whose class this program lacks. Saved again, it keeps its class."""

    class_name: str


def split(value: Any) -> tuple[Any, Types]:
    """Return the plain form of any object, as `codec.lenient` does, and a note of its classes."""
    splitter = _Splitter()
    return splitter.walk(value), splitter.types


def join(plain: Any, types: Types) -> Any:
    """Rebuild the value that was split. `plain` is changed in the process."""
    if items := types.get("items"):
        if isinstance(plain, dict):
            plain.update({key: join(plain[key], items[key]) for key in items if key in plain})
        elif isinstance(plain, list | tuple):
            plain = type(plain)(join(item, items.get(str(i), {})) for i, item in enumerate(plain))
    if "class" not in types:
        return plain
    with suppress(LookupError, AttributeError, TypeError, ValueError):  # Absent, or changed since.
        return _build(_loaded(types["class"]), plain)
    if isinstance(plain, dict):
        plain = _Unloaded(plain)
        plain.class_name = types["class"]
    return plain


class _Splitter(codec.Simplifier):
    """The codec's walk, which here also notes the classes that it takes off."""

    def __init__(self) -> None:
        super().__init__()
        self.types: Types = {}
        """The note on the object that the walk is at."""

    def content(self, value: Any) -> Any:
        if (content := _content(value)) is not value and self.depth <= _MAX_DEPTH:
            kind = type(value)
            name = (
                value.class_name if kind is _Unloaded else f"{kind.__module__}:{kind.__qualname__}"
            )
            self.types.setdefault("class", name)
        return content if type(content) is dict else super().content(content)

    def item(self, place: Any, value: Any) -> Any:
        outer, self.types = self.types, {}
        plain = self.walk(value)
        if self.types:
            outer.setdefault("items", {})[place] = self.types
        self.types = outer
        return plain

    def key(self, value: Any) -> Any:
        return codec.Simplifier().key(value)


def _content(value: Any) -> Any:
    """What `_build` needs to make the value again; the value itself if its class is not noted."""
    if isinstance(value, BaseModel):
        kind = type(value)
        if kind.__pydantic_decorators__.model_serializers:
            with suppress(ValueError):
                if isinstance(text := value.model_dump(), str):  # Such as Portia's ids.
                    return text
        hidden = {name for name, field in kind.model_fields.items() if field.exclude}
        return {name: item for name, item in value if name not in hidden}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, AnyUrl | PurePath):
        return str(value)
    if isinstance(value, _Unloaded):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        names = (field.name for field in dataclasses.fields(value))
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return value


def _loaded(name: str) -> Any:
    module, _, path = name.partition(":")
    found = sys.modules[module]
    for step in path.split("."):
        found = vars(found)[step]  # Not getattr, which makes a lazy module import.
    return found


def _build(kind: Any, plain: Any) -> Any:
    """Fields are set as they were, without validation: Portia assigns some that would fail it."""
    if issubclass(kind, BaseModel):
        as_text = type(plain) is str and kind.__pydantic_decorators__.model_serializers
        return kind.model_validate(plain) if as_text else kind.model_construct(**plain)
    if issubclass(kind, Enum | AnyUrl | PurePath):
        return kind(plain)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise TypeError(f"{kind} is not a class of data.")
    value = object.__new__(kind)
    for name, item in plain.items():
        object.__setattr__(value, name, item)
    return value
