"""The filters of LangGraph's stores, with the answers of `PostgresStore`.

They differ in two ways. Numbers are ordered as numbers, where PostgreSQL compares their digits as
text. And a dict without operators matches the fields inside a field, where it would raise.
"""

import json
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from langgraph.store.base import MatchCondition

from s3store import InvalidValueError, codec

Test = Callable[[Any], bool]

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def value_test(filter: Mapping[str, Any]) -> Test:
    """Whether a value passes the filter. One that lacks a field passes no test of that field."""
    tests = [
        (field, _test(name, operand))
        for field, wanted in filter.items()
        for name, operand in (wanted.items() if isinstance(wanted, dict) else [("$eq", wanted)])
    ]
    return lambda value: all(
        isinstance(value, dict) and field in value and test(value[field]) for field, test in tests
    )


def matches(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    """Whether the namespace begins or ends with the condition's path, where `*` is any label."""
    kind, path = condition
    if kind not in ("prefix", "suffix"):
        raise InvalidValueError(f"match_type is 'prefix' or 'suffix', not {kind!r:.40}.")
    labels = namespace if kind == "prefix" else namespace[len(namespace) - len(path) :]
    pairs = zip(path, labels, strict=False)
    return len(path) <= len(namespace) and all(want in ("*", label) for want, label in pairs)


def _test(name: Any, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        wanted = _comparable(operand)
        return lambda value: (_comparable(value) == wanted) == (name == "$eq")
    if name in _ORDERS:
        return lambda value: value is not None and _ORDERS[name](*_ordered(value, operand))
    if str(name).startswith("$"):
        raise InvalidValueError(
            f"Unsupported operator: {name}. Use $eq, $ne, {', '.join(_ORDERS)}."
        )
    return value_test({name: operand})


def _comparable(value: Any) -> Any:
    """A form that is equal for what is equal as JSON: a tuple and a list, but not True and 1."""
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return (value,) if isinstance(value, bool) else value


def _ordered(value: Any, operand: Any) -> tuple[Any, Any]:
    """The two as numbers if one is a number and the other reads as one; else as text."""
    pair = value, operand
    if any(map(_is_number, pair)) and not any(isinstance(side, bool) for side in pair):
        with suppress(TypeError, ValueError):
            first, second = (side if _is_number(side) else float(side) for side in pair)
            return first, second
    return _text(value), _text(operand)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _text(value: Any) -> str:
    plain = value if type(value) is str else codec.to_jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
