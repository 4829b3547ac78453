import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from pathlib import PurePosixPath
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, model_serializer
from pydantic import model_validator as validator

from s3store import codec
from s3store.integrations.portia.values import join, split


class Fruit(Enum):
    PEAR = "pear"


@dataclass(frozen=True, slots=True)
class Plot:
    fruit: Fruit


class Tree(BaseModel):
    model_config = ConfigDict(extra="allow")
    age: int = Field(default=0, alias="years")
    note: Any = None
    secret: str = Field(default="", exclude=True)


class Row(RootModel[list[Tree]]):
    pass


class Label(BaseModel):
    number: int

    @model_serializer
    def as_text(self):
        return f"#{self.number}"

    @validator(mode="before")
    @classmethod
    def from_text(cls, value):
        return {"number": value[1:]} if isinstance(value, str) else value


def stored(value):
    return codec.loads(codec.dumps(split(value)))


@pytest.mark.parametrize(
    "value",
    [
        *(5, "5", None, "", True, float("inf"), b"\xff", {1, 2}, datetime(2020, 1, 1, tzinfo=UTC)),
        {1: (Fruit.PEAR, 2), "1": [Plot(Fruit.PEAR)], "class": {"items": Label(number=7)}},
        Tree(years=3, note=Row([Tree(years=1, note=None)]), graft=Fruit.PEAR),
        [HttpUrl("https://example.test/a"), PurePosixPath("a/b")],
    ],
    ids=repr,
)
def test_a_value_comes_back_with_its_types(value):
    back = join(*stored(value))
    assert (back, repr(back)) == (value, repr(value))


def test_the_plain_form_is_the_models_own_document_without_excluded_fields():
    tree = Tree(years=3, note=[Label(number=7), Fruit.PEAR], secret="key")
    assert split(tree)[0] == {"age": 3, "note": ["#7", "pear"]}


def test_a_field_assigned_against_the_rules_comes_back_too():
    tree = Tree()
    tree.age = "old"
    assert join(*stored(tree)).age == "old"


def test_a_class_that_is_not_loaded_gives_fields_and_survives_a_save(monkeypatch):
    saved = stored([Tree(years=3, note=Plot(Fruit.PEAR))])
    monkeypatch.delitem(globals(), "Tree")
    without = join(*saved)
    assert without == [{"age": 3, "note": Plot(Fruit.PEAR)}]
    monkeypatch.undo()
    assert join(*stored(without)) == [Tree(years=3, note=Plot(Fruit.PEAR))]


@pytest.mark.parametrize("name", ["colorsys:ONE_THIRD", "builtins:int", "builtins:len"])
def test_stored_data_imports_nothing_and_builds_only_classes_of_data(name, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    assert join("12", {"class": name}) == "12"
    assert "colorsys" not in sys.modules


def test_other_objects_cycles_and_depth_do_not_fail():
    cycle, deep = [Fruit.PEAR], Fruit.PEAR
    cycle.append(cycle)
    for _ in range(100):
        deep = [deep]
    back = join(*stored({"function": len, "cycle": cycle, "deep": deep}))
    assert (back["function"], back["cycle"][0]) == (repr(len), Fruit.PEAR)
    assert repr(back["deep"]) == "[" * 100 + "'pear'" + "]" * 100
