import doctest
import importlib
import pkgutil
import re
import traceback
from pathlib import Path
from typing import Annotated, Any, NotRequired

import pytest
from pydantic import AfterValidator

from s3store import collections, journal
from s3store.errors import CorruptError
from s3store.journal import forms
from s3store.journal.forms import Count, Fields, Form, Many, Time
from tests.strategies import nested


class Sample(Fields):
    name: str
    counts: dict[str, Count]
    times: NotRequired[Many[Time]]
    data: NotRequired[Any]


SAMPLE = Form("a sample", Sample)
LINE = b'{"new":["$tuple",1],"name":["$str",55357],"counts":{},"data":["$set",2]}'


def test_the_example_runs():
    assert doctest.testmod(forms) == (0, 4)


def test_unknown_fields_are_left_out_of_a_value_and_stay_in_a_tree():
    known = {"name": "\ud83d", "counts": {}, "data": {2}}
    assert SAMPLE.load("key", LINE) == known
    tree = SAMPLE.load_tree("key", LINE)
    assert forms.dump("key", tree) == LINE
    assert SAMPLE.unpack("key", tree, skip="data") == known | {"data": None}
    assert SAMPLE.split("key", known | {"new": 1}) == (known, {"new": 1})


@pytest.mark.parametrize("method", [SAMPLE.load, SAMPLE.load_tree])
@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"name":"private"', "is malformed"),
        (b'["private"]', "is malformed"),
        (b'{"name":["$int","private"],"counts":{}}', "is malformed"),
        (b'{"counts":{},"private":1}', "has no valid `name`"),
        (b'{"name":["$bytes","eA=="],"counts":{}}', "has no valid `name`"),
        (b'{"name":"","counts":{"private":"7"}}', "has no valid `counts`"),
        (b'{"name":"","counts":{"private":true}}', "has no valid `counts`"),
        (b'{"name":"","counts":{},"times":[["$float","nan"]]}', "has no valid `times`"),
        (b'{"name":"","counts":{},"times":["$tuple",1]}', "has no valid `times`"),
    ],
)
def test_damage_names_the_key_and_the_field_and_quotes_nothing(method, line, reason):
    with pytest.raises(CorruptError) as caught:
        method("some/key", line)
    assert (caught.value.key, caught.value.reason) == ("some/key", f"a sample {reason}")
    assert "private" not in "".join(traceback.format_exception(caught.value))


def test_the_keys_of_a_map_are_content():
    with pytest.raises(CorruptError, match="a map is malformed"):
        Form("a map", dict[str, Count]).load("key", b'{"private":-1}')


def test_a_bug_in_a_form_is_no_damage():
    form = Form("a count", Annotated[Count, AfterValidator(lambda count: count.upper())])
    with pytest.raises(AttributeError):
        form.load("key", b"7")


def test_a_tree_too_deep_to_store_again_is_damage():
    with pytest.raises(CorruptError):
        forms.dump("key", nested(600, leaf=0))


def test_the_specification_names_every_declared_field():
    text = (Path(__file__).parents[2] / "docs/format.md").read_text(encoding="utf-8")
    quoted = re.findall(r'`[^`\n]+`|"\w+":', text)
    modules = [
        importlib.import_module(module.name)
        for package in (journal, collections)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        if not module.name.endswith(".vectors")  # It needs NumPy.
    ]
    shapes = [item for module in modules for item in vars(module).values() if is_form(item)]
    assert len(shapes) > 25
    names = {name for shape in shapes for name in shape.__annotations__}
    assert names - set(re.findall(r"\w+", " ".join(quoted))) == set()


def is_form(item):
    return item is Fields or any(
        map(is_form, getattr(item, "__dict__", {}).get("__orig_bases__", ()))
    )
