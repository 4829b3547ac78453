"""What docs/values.md promises, through each place that takes a value, read by a second client."""

import json
from collections import OrderedDict
from datetime import datetime
from decimal import Decimal
from uuid import uuid4

import pytest

import s3store
from s3store import InvalidValueError, LogWrite, ModelCall, NewMemory, Plan, ToolCall

EXACT = {"z": (1, 1.0, True, -0.0), 1: {b"x"}, "a": [datetime(2020, 1, 1), Decimal("1.10"), 2**80]}


def in_a_run(field):
    return (
        lambda a, v: a.runs.upsert("r", **{field: {"k": v}}),
        lambda a: getattr(a.runs.get("r"), field)["k"],
    )


PLACES = {
    "message": (
        lambda a, v: a.conversations.append("c", v),
        lambda a: a.conversations.messages("c")[0].data,
    ),
    "message part": (
        lambda a, v: a.conversations.append("c", None, parts=[v]),
        lambda a: a.conversations.messages("c")[0].parts[0],
    ),
    "conversation metadata": (
        lambda a, v: a.conversations.create("c", metadata={"k": v}),
        lambda a: a.conversations.get("c").metadata["k"],
    ),
    "artifact metadata": (
        lambda a, v: a.artifacts.put("c", "a", "", metadata={"k": v}),
        lambda a: a.artifacts.info("c", "a").metadata["k"],
    ),
    "plan": (
        lambda a, v: a.plans.save(Plan(id="p", query="q", data=v)),
        lambda a: a.plans.get("p").data,
    ),
    **{f"run {field}": in_a_run(field) for field in ("data", "input", "output", "metadata")},
    "run value": (
        lambda a, v: a.runs.set_value(a.runs.upsert("r").id, "k", v),
        lambda a: a.runs.value("r", "k"),
    ),
    "tool call": (
        lambda a, v: a.runs.upsert("r", tool_calls=[ToolCall(tool_name="t", output=v)]),
        lambda a: a.runs.tool_calls("r")[0].output,
    ),
    "model call": (
        lambda a, v: a.runs.upsert("r", model_calls=[ModelCall(model="m", metadata={"k": v})]),
        lambda a: a.runs.model_calls("r")[0].metadata["k"],
    ),
    "checkpoint": (
        lambda a, v: a.checkpoints.save("t", "k", v),
        lambda a: a.checkpoints.get("t").state,
    ),
    "log": (
        lambda a, v: a.checkpoints.save("t", "k", None, logs={"l": LogWrite(0, [v])}),
        lambda a: a.checkpoints.log("t", "l")[0],
    ),
    "memory": (
        lambda a, v: a.memories.open("m").write([NewMemory(("n",), "k", v)]),
        lambda a: a.memories.open("m").get([(("n",), "k")])[0].value,
    ),
    "reserved store": (
        lambda a, v: a.stores.reserved("s").update(k=v),
        lambda a: a.stores.reserved("s")["k"],
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_value_comes_back_with_its_types_or_is_refused(place):
    (write, read), url = PLACES[place], f"memory://{uuid4().hex}"
    with pytest.raises(InvalidValueError):
        write(s3store.open(url), [OrderedDict(a=1)])
    write(s3store.open(url), EXACT)
    assert repr(read(s3store.open(url))) == repr(EXACT)


@pytest.mark.parametrize("owned", [False, True])
def test_a_store_follows_json(owned):
    archive = s3store.open("memory://")
    store = archive.conversations.store("c") if owned else archive.stores.open("s")
    store["k"] = value = {1: (1, 1.0, True), "a": OrderedDict(b=None)}
    assert repr(store["k"]) == repr(json.loads(json.dumps(value)))
    for other in (b"x", {1}, datetime(2020, 1, 1)):
        with pytest.raises(TypeError):
            store["k"] = other
