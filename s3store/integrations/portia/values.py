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
    """Any object at all. What cannot be rebuilt is kept as `codec.lenient` gives it."""
    return _split(value, ())


def join(plain: Any, types: Types) -> Any:
    """The value that was split. It takes `plain` over."""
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


def _split(value: Any, holders: tuple[int, ...]) -> tuple[Any, Types]:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value, {}
    if id(value) in holders or len(holders) >= _MAX_DEPTH:
        return codec.lenient(value), {}
    holders = (*holders, id(value))
    types: Types = {}
    if (content := _content(value)) is not value:
        name = value.class_name if kind is _Unloaded else f"{kind.__module__}:{kind.__qualname__}"
        types, value = {"class": name}, content
    plain: Any
    if isinstance(value, dict) and len(keys := codec.lenient(dict.fromkeys(value))) == len(value):
        pairs = dict(zip(keys, (_split(item, holders) for item in value.values()), strict=True))
        plain = {key: pair[0] for key, pair in pairs.items()}
    elif isinstance(value, list | tuple):
        pairs = {str(i): _split(item, holders) for i, item in enumerate(value)}
        plain = (list if isinstance(value, list) else tuple)(pair[0] for pair in pairs.values())
    else:
        return codec.lenient(value), types
    if items := {key: pair[1] for key, pair in pairs.items() if pair[1]}:
        types["items"] = items
    return plain, types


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
