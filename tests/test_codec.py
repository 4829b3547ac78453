import json
from array import array
from collections import OrderedDict, UserString, deque, namedtuple
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from ipaddress import ip_address
from pathlib import PurePosixPath
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, SecretStr, TypeAdapter

from s3store import codec
from s3store.errors import InvalidValueError, TooLargeError
from tests.strategies import exact, nested, scalars, values


class Level(IntEnum):
    HIGH = 3


class Name(str):
    pass


class Model(BaseModel):
    level: Level = Level.HIGH
    key: SecretStr = SecretStr("hunter2")


@dataclass(frozen=True)
class Point:
    x: object


class Rude:
    def __repr__(self):
        raise RuntimeError


def doubled(leaf=1):
    return nested(60, lambda inner: [inner, inner], leaf)


@given(values)
def test_any_value_comes_back_exactly(value):
    data = codec.dumps(value)
    assert b"\n" not in data
    assert exact(codec.loads(data)) == exact(value)
    assert exact(codec.load_tree(data)) == exact(codec.pack(value))
    assert exact(codec.lenient(value)) == exact(value)


@pytest.mark.parametrize(
    "value",
    [
        [float("nan"), float("-inf"), -0.0, 1e22, 2**64 + 1, -(10**5000), Decimal("sNaN")],
        ["\ud83d", "\ud83d\ude00", "\0\r\n", {"\ud83d": 1}, b"\xff\xfe", b"abc"],
        [{1: "a", "1": "b"}, {"$tuple": [1]}, ["$tuple", 1], ("$list",), {"$dict"}, ["$HOME"]],
        [datetime(2025, 11, 2, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))],
        [datetime(2025, 3, 9, 2, 30, tzinfo=ZoneInfo("America/New_York")), Decimal("1.10")],
    ],
    ids=["numbers", "texts", "tags", "fold", "gap"],
)
def test_what_json_alone_would_lose(value):
    assert exact(codec.loads(codec.dumps(value))) == exact(value)


def test_the_stored_form_is_fixed():
    value = {"$ref": (1, b"a"), "b": {2: {"y", "x"}}, "c": date(2026, 1, 31), "d": "a\ud83d"}
    assert codec.dumps(value) == (
        b'{"$ref":["$tuple",1,["$bytes","YQ=="]],"b":["$dict",2,["$set","x","y"]],'
        b'"c":["$date","2026-01-31"],"d":["$str","a",55357]}'
    )


def test_a_foreign_or_missing_zone_becomes_its_offset():
    moment = TypeAdapter(datetime).validate_python("2026-01-31T10:00+02:00")
    unknown = codec.unpack(["$datetime", moment.isoformat(), "Mars/Base", 0])
    changed = codec.unpack(["$datetime", moment.isoformat(), "Asia/Tokyo", 0])
    for back in codec.loads(codec.dumps(moment)), unknown, changed:
        assert (back, back.tzinfo) == (moment, timezone(timedelta(hours=2)))


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (Level.HIGH, ".value"),
        (Name("x"), "plain str"),
        (OrderedDict(), "plain dict"),
        (namedtuple("Pair", "a")(1), "plain tuple"),
        (Model(), "model_dump"),
        (Point(1), "asdict"),
        (object(), "plain data"),
        (datetime(2026, 1, 1, tzinfo=timezone(timedelta(microseconds=1))), "UTC"),
    ],
)
def test_a_refusal_gives_the_path_and_the_remedy(bad, advice):
    with pytest.raises(InvalidValueError, match=rf"^data\['a'\]\[1\]\[7\] .*{advice}"):
        codec.pack_fields({"data": {"a": (0, {7: bad})}})


def test_a_bad_key_and_a_cycle_are_refused():
    with pytest.raises(InvalidValueError, match=r"^value<key 'k'> is of type Name"):
        codec.pack({Name("k"): 1})
    loop = {"a": [0]}
    loop["a"].append(loop)
    with pytest.raises(InvalidValueError, match=r"^value\['a'\]\[1\] refers back"):
        codec.pack(loop)


@pytest.mark.parametrize(
    "wrap",
    [lambda x: [x], lambda x: (x,), lambda x: {1: x}, lambda x: {"k": x}, lambda x: ["$", x]],
)
def test_the_deepest_value_can_be_wrapped_and_read(wrap):
    value = nested(codec.MAX_DEPTH, wrap)
    tree = codec.pack_fields({"data": value})
    data = codec.dump_tree(nested(8, leaf=tree))
    assert codec.loads(data) == nested(8, leaf={"data": value})
    with pytest.raises(InvalidValueError, match="200 levels"):
        codec.pack(wrap(value))


def test_a_repeated_container_is_held_to_the_depth_of_each_place():
    shared = nested(150, leaf="x" * 5000)
    with pytest.raises(InvalidValueError, match="200 levels"):
        codec.pack([shared, nested(100, leaf=shared)])


@given(values)
def test_the_limit_is_exact(value):
    data = codec.dumps(value)
    assert codec.dumps(value, limit=len(data)) == data
    with pytest.raises(TooLargeError):
        codec.dumps(value, limit=len(data) - 1)


@pytest.mark.parametrize("limit", [None, 64 * 2**20])
def test_a_value_that_doubles_at_each_level_is_refused(limit):
    with pytest.raises(TooLargeError):
        codec.pack(doubled(), limit=limit)


def test_fields_share_one_limit():
    with pytest.raises(TooLargeError, match=r"^b ") as caught:
        codec.pack_fields({"a": "x" * 60, "b": "x" * 60}, limit=100)
    assert caught.value.limit == 100


def test_nothing_mutable_is_shared():
    inner = {"k": ["x" * 5000]}
    tree = codec.pack([inner, inner])
    inner["k"].clear()
    back = codec.unpack(tree)
    back[0]["k"].clear()
    assert back[1] == tree[0] == {"k": ["x" * 5000]}


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"{", b'["$nope"]', b'["$int"]', b'["$dict",1]', b'["$set",[]]', b'["$uuid",1]'),
        *(b'["$bytes","!"]', b'["$bytearray",99999999999]', b'["$decimal","x"]'),
        *(b'["$str",9999999999999]', b'["$tuple",' * 1000 + b"1" + b"]" * 1000),
    ],
    ids=lambda data: repr(data[:20]),
)
def test_bad_stored_data_is_a_value_error(data):
    with pytest.raises(ValueError):
        codec.loads(data)


@given(st.sampled_from(list(codec.exact._TAGS)), st.lists(scalars.map(codec.pack), max_size=3))
def test_a_fuzzed_tag_is_a_value_error_or_a_storable_value(tag, arguments):
    with suppress(ValueError):
        value = codec.unpack([tag, *arguments])
        assert exact(codec.lenient(value)) == exact(value)


def test_lenient_turns_the_rest_into_data():
    loop = [b"kept"]
    loop.append(loop)
    value = [Model(), Point({Level.HIGH}), OrderedDict(a=Name("n")), {Point(1): 2}, Rude(), loop]
    model, *rest, (kept, cycle) = codec.lenient(value)
    assert exact(model) == exact({"level": 3, "key": "SecretStr('**********')"})
    assert exact(rest) == exact([{"x": {3}}, {"a": "n"}, {"Point(x=1)": 2}, "<Rude>"])
    assert (kept, type(cycle)) == (b"kept", str)


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (numpy.int64(3), 3),
        (numpy.uint8(3), 3),
        (numpy.float32(0.5), 0.5),
        (numpy.longdouble(0.5), 0.5),
        (numpy.bool_(True), True),
        (numpy.str_("a"), "a"),
        (numpy.datetime64("2027-01-02T03:04:05", "ns"), datetime(2027, 1, 2, 3, 4, 5)),
        (numpy.timedelta64(2 * 10**9, "ns"), timedelta(seconds=2)),
        (numpy.array(3), 3),
        (numpy.arange(4000).reshape(2, -1), [[*range(2000)], [*range(2000, 4000)]]),
        ({numpy.int64(1): {numpy.int64(2)}}, {1: {2}}),
        (array("i", [1, 2]), [1, 2]),
        (deque([1, (2,)]), [1, (2,)]),
        (range(3), [0, 1, 2]),
        (range(10**12), "range(0, 1000000000000)"),
        ({"a": 1}.keys(), ["a"]),
        ({"a": 1}.values(), [1]),
        (memoryview(b"ab"), b"ab"),
        (UserString("a"), "a"),
        (SimpleNamespace(a=1), {"a": 1}),
        (Fraction(1, 2), 0.5),
        (Fraction(1, 3), "Fraction(1, 3)"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_lenient_stores_what_stands_for_a_plain_value_as_that_value(given, plain):
    assert exact(codec.lenient([given])) == exact([plain])


@pytest.mark.parametrize("make", [doubled, lambda: nested(5000), lambda: nested(5000, Point)])
def test_lenient_makes_anything_storable(make):
    assert len(codec.dumps(codec.lenient(make()))) < 2**24


@given(values)
def test_to_jsonable_is_strict_json(value):
    plain = codec.to_jsonable(value)
    assert json.loads(json.dumps(plain, allow_nan=False, ensure_ascii=False).encode()) == plain
    assert codec.load_tree(codec.dump_tree(plain)) == plain


def test_to_jsonable_reads_well_and_drops_no_key():
    when = datetime(2026, 1, 31, tzinfo=UTC)
    assert codec.to_jsonable({1: b"a", "1": (when, 2**64, float("nan"), timedelta(minutes=1))}) == {
        "1_": "YQ==",
        "1": ["2026-01-31T00:00:00+00:00", "18446744073709551616", "nan", 60.0],
    }


def test_lenient_writes_paths_and_addresses_as_their_text():
    given = [PurePosixPath("/a"), AnyUrl("http://localhost/a"), ip_address("127.0.0.1")]
    assert codec.lenient(given) == ["/a", "http://localhost/a", "127.0.0.1"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [('[{"a": 1, "a": 1}]', "'a' twice"), ("[" * 10**5, "too deeply"), ("[1e999]", "not a finite")],
    ids=["key", "depth", "number"],
)
def test_strict_json_refuses_what_would_be_lost(text, reason):
    with pytest.raises(ValueError, match=reason):
        codec.parse_json(text, finite=True)


def test_a_walk_for_some_classes_leaves_the_rest_to_be_refused():
    path, cycle = PurePosixPath("a"), []
    cycle.append(cycle)
    walk = codec.Simplifier(only=(PurePosixPath,)).walk
    assert walk({path: (path, len)}) == {"a": ("a", len)}
    for refused in (cycle, {path: 1, "a": 2}, [deque()]):
        with pytest.raises(InvalidValueError):
            codec.pack(walk(refused))


def test_pairs_of_texts_keep_to_the_rules_of_all_tuples():
    pairs = [("a", "é"), ("a", "\ud83d"), ("\ud83d", "a"), ("$set", "a"), ("a", b"b")]
    assert codec.loads(codec.dumps(pairs)) == pairs
    with pytest.raises(TooLargeError):
        codec.pack([("a", "é" * 100)] * 20, limit=1000)
    deep = [("a", "b")]
    for _ in range(codec.MAX_DEPTH - 1):
        deep = [deep]
    with pytest.raises(InvalidValueError, match="nested"):
        codec.pack(deep)
