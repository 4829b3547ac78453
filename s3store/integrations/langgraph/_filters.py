"""The filters of LangGraph's stores. They answer as `PostgresStore` does, with two exceptions.

Numbers and times are ordered by value, where PostgreSQL compares them as text. And a dict without
operators matches the fields inside a field, where `PostgresStore` raises an error.
"""

import json
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from langgraph.store.base import MatchCondition

from s3store import InvalidValueError, codec
from s3store.units import utc_if_naive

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
        return lambda value: _equal(value, operand) == (name == "$eq")
    if name in _ORDERS:
        return lambda value: value is not None and _ORDERS[name](*_ordered(value, operand))
    if str(name).startswith("$"):
        raise InvalidValueError(
            f"Unsupported operator: {name}. Use $eq, $ne, {', '.join(_ORDERS)}."
        )
    return value_test({name: operand})


def _equal(first: Any, second: Any) -> bool:
    """Equality as in JSON: a tuple equals a list and a UUID its text, but True is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    if isinstance(first, str) != isinstance(second, str):
        first, second = codec.to_jsonable(first), codec.to_jsonable(second)
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


def _ordered(value: Any, operand: Any) -> tuple[Any, Any]:
    """The two as numbers or as times, if one is and the other reads as one; else as text."""
    pair = value, operand
    if any(isinstance(side, datetime) for side in pair):
        with suppress(TypeError, ValueError):
            return _time(value), _time(operand)
    if any(map(_is_number, pair)) and not any(isinstance(side, bool) for side in pair):
        with suppress(TypeError, ValueError):
            first, second = (side if _is_number(side) else float(side) for side in pair)
            return first, second
    return _text(value), _text(operand)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Decimal) and value.is_finite())


def _time(value: Any) -> datetime:
    """A time that compares with any other. One without a zone counts as UTC."""
    return utc_if_naive(value if isinstance(value, datetime) else datetime.fromisoformat(value))


def _text(value: Any) -> str:
    plain = value if type(value) is str else codec.to_jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
