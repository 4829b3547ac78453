import dataclasses
import enum
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path, PurePosixPath
from uuid import UUID

import ormsgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store import codec
from s3store.readable.langgraph import Values


class Crop(enum.Enum):
    PEAR = "pear"


@dataclasses.dataclass
class Tree:
    crop: Crop
    height: int | None


def packed(value):
    return "msgpack", ormsgpack.packb(value).decode("latin-1")


def test_what_the_real_serializer_packs():
    pytest.importorskip("langgraph")
    import numpy
    from langchain_core.messages import HumanMessage
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
    from langgraph.types import Send

    from s3store.integrations.langgraph._values import dump

    said = {"(class)": "HumanMessage", "content": "Müller " * 400, "type": "human", "id": "m"}
    pear = {"(class)": "Crop", "value": "pear"}
    same = [None, b"\xff", {1: "one"}, date(2026, 1, 2), timedelta(1, 2), UUID(int=7)]
    for value, expected in [
        *zip(same, same, strict=True),
        ((1, 2), [1, 2]),
        ({3}, [3]),
        (Decimal("1.10"), "1.10"),
        (Path(PurePosixPath("/a/b")), "/a/b"),
        (datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00+00:00"),
        (numpy.arange(4.0).reshape(2, 2), [[0, 1], [2, 3]]),
        (Tree(Crop.PEAR, None), {"(class)": "Tree", "crop": pear, "height": None}),
        (
            Send("n", [HumanMessage(said["content"], id="m")] * 2),
            {"(class)": "Send", "node": "n", "arg": [said] * 2},
        ),
    ]:
        assert Values().plain(dump(JsonPlusSerializer(), value)) == expected


def test_nothing_is_imported_and_garbage_is_shown_as_stored():
    fields, plain = ormsgpack.packb(["tabnanny", "Flight", {"height": 3}]), Values().plain
    assert plain(packed(ormsgpack.Ext(5, fields))) == {"(class)": "Flight", "height": 3}
    assert "tabnanny" not in sys.modules
    assert plain(("msgpack", "\xc1")) == ("msgpack", "\xc1")
    assert plain(("pickle", "\x80")) == {"pickle": b"\x80"}


def test_values_that_are_too_deep_or_claim_to_be_huge():
    deep = b"\x01"
    for _ in range(500):
        deep = b"\x91" * 200 + ormsgpack.packb(ormsgpack.Ext(7, deep))
    for data in deep, b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff":
        assert codec.to_jsonable(Values().plain(("msgpack", data.decode("latin-1"))))


WORDS = "datetime date timedelta uuid UUID pathlib builtins set Send C <f8 langchain_core.messages"
SCALARS = st.sampled_from([*WORDS.split(), None, 0, 1, -1, 2**62, 0.5, b"", b"12345678"])
OBJECTS = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=2)
        | st.builds(
            ormsgpack.Ext, st.integers(0, 9), st.lists(inner, max_size=4).map(ormsgpack.packb)
        )
    ),
    max_leaves=10,
)


@given(OBJECTS.map(packed) | st.tuples(st.just("msgpack"), st.text(max_size=12)))
def test_malformed_values_never_raise(stored):
    codec.dump_tree(codec.to_jsonable(Values().plain(stored)))
