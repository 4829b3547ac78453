"""JSON as other programs read and write it: no tags, and no object that has a key twice."""

import json
import math
from collections import Counter
from datetime import timedelta
from typing import Any

from s3store.codec.exact import COLLECTIONS, SURROGATE, dump_tree, pack_scalar
from s3store.codec.plain import lenient


def parse_json(text: str, *, finite: bool = False) -> Any:
    """Parse JSON text. Raises ValueError if it is malformed, too deep, or has a key twice.

    With `finite`, it also refuses `NaN`, `Infinity` and numbers too large for a float.

    >>> parse_json('{"a": 1, "a": 2}')
    Traceback (most recent call last):
    ValueError: an object has the key 'a' twice
    """
    number = _finite if finite else None
    try:
        return json.loads(
            text, object_pairs_hook=_distinct, parse_float=number, parse_constant=number
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def to_jsonable(value: Any) -> Any:
    """Strict JSON for other programs to read. Types are lost: bytes are base64, times ISO 8601."""
    return _jsonable(lenient(value))


def _jsonable(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        result = {}
        for key, item in value.items():
            name = _jsonable(key)
            name = name if type(name) is str else dump_tree(name).decode()
            while name in result or (name != key and name in value):  # {1: ..., "1": ...}
                name += "_"
            result[name] = _jsonable(item)
        return result
    if kind in COLLECTIONS:
        items = [_jsonable(item) for item in value]
        return items if kind in (list, tuple) else sorted(items, key=dump_tree)
    if kind is timedelta:
        return value.total_seconds()
    tree = pack_scalar(value)
    if type(tree) is not list:
        return tree
    if kind is str:
        return SURROGATE.sub("\ufffd", value)
    return str(value) if kind is int and value.bit_length() < 2000 else tree[1]


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {name!r:.60} twice")
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
