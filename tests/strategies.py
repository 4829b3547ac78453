"""Hypothesis strategies for stored values, and the test of "came back exactly"."""

from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo, available_timezones

from hypothesis import strategies as st

texts = st.one_of(
    st.sampled_from(["", "a", "b", "$tuple", "$", "=", "+", "end", '["$', "\ud83d", "\r\n\0"]),
    st.text(st.characters(exclude_categories=()), max_size=12),
)
zones = st.sampled_from(
    [None, UTC, timezone(timedelta(hours=5, minutes=45)), timezone(timedelta(seconds=-1))]
    + [ZoneInfo(key) for key in ("UTC", "Europe/Dublin") if key in available_timezones()]
)
lookalikes = st.sampled_from([0, 0.0, -0.0, False, 1, 1.0, True, None])
scalars = st.one_of(
    lookalikes,
    texts,
    st.integers(),
    st.sampled_from([2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1]),
    st.floats(),
    st.binary(max_size=8),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.dates(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
keys = st.one_of(scalars, st.tuples(scalars, scalars), st.frozensets(scalars, max_size=2))
values = st.recursive(
    scalars | st.binary(max_size=8).map(bytearray) | st.sets(keys, max_size=3) | keys,
    lambda children: st.one_of(
        st.lists(children, max_size=5),
        st.lists(children, max_size=3).map(tuple),
        st.dictionaries(texts, children, max_size=4),
        st.dictionaries(keys, children, max_size=3),
    ),
    max_leaves=12,
)


def exact(value):
    """A form that is equal for two values only if their types, order and signs are too."""
    kind = type(value)
    if kind is dict:
        return kind, [(exact(key), exact(item)) for key, item in value.items()]
    if kind in (list, tuple):
        return kind, [exact(item) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(exact(item)) for item in value)
    return kind, repr(value) if kind in (float, Decimal, datetime, time) else value


def nested(depth, wrap=lambda inner: [inner], leaf=b"leaf"):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf
