"""What `gc` does to the threads of real graphs."""

import operator
import time
from contextlib import nullcontext, suppress
from typing import Annotated, TypedDict
from unittest.mock import patch

import pytest

pytest.importorskip("langgraph")

from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import s3store
from s3store.collections.checkpoints import waiting
from s3store.integrations.langgraph import LangGraphSaver


class State(TypedDict):
    steps: Annotated[list, operator.add]


def step(state):
    return {"steps": ["step"]}


def ask(state):
    return {"steps": [interrupt("May I?")]}


def fail(state):
    raise ZeroDivisionError


def line(last):
    graph = StateGraph(State).add_sequence([("first", step), ("last", last)])
    return graph.add_edge(START, "first")


def joined():
    graph = StateGraph(State).add_node("a", step).add_node("b", step).add_node("last", step)
    return graph.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "last")


def sent():
    graph = StateGraph(State).add_node("last", step)
    return graph.add_conditional_edges(START, lambda state: [Send("last", state)])


def config(id):
    return {"configurable": {"thread_id": id}}


def gc(archive, **rules):
    archive.retention.set(**rules)
    time.sleep(0.01)
    return sorted(item.id for item in archive.gc().items if item.trashed)


@pytest.mark.parametrize("noted", [True, False], ids=["saved now", "as 0.1.0 saved it"])
def test_a_thread_that_waits_for_an_approval_is_unfinished(noted):
    archive = s3store.open(f"memory://waiting-{noted}")
    saver, before = LangGraphSaver(archive), {"interrupt_before": ["last"]}
    waiting_graphs = {
        "asks": line(ask).compile(saver),
        "asks in a subgraph": line(line(ask).compile()).compile(saver),
        "functional": entrypoint(checkpointer=saver)(ask),
        "stops at a join": joined().compile(saver, **before),
        "stops at a send": sent().compile(saver, **before),
        "stops before": line(step).compile(saver, **before),
    }
    others = {"ends": line(step).compile(saver), "fails": line(fail).compile(saver)}
    with nullcontext() if noted else patch.object(waiting, "note"):
        for id, graph in (waiting_graphs | others).items():
            with suppress(ZeroDivisionError):
                graph.invoke({"steps": []}, config(id))
        assert gc(archive, checkpoints="1ms") == [*others]
        for id, graph in waiting_graphs.items():
            graph.invoke(None if "stops" in id else Command(resume="yes"), config(id))
        assert gc(archive, checkpoints="1ms") == [*waiting_graphs]

    waiting_graphs["asks"].invoke({"steps": []}, config("again"))
    assert gc(archive, checkpoints="never", unfinished_runs="1ms") == []
    assert gc(archive, checkpoints="1d") == ["again"]
    assert archive.trash.list()[0].rule == "unfinished_runs"
    archive.trash.restore("thread", "again")
    done = waiting_graphs["asks"].invoke(Command(resume="yes"), config("again"))
    assert done == {"steps": ["step", "yes"]}


def test_a_wrong_prune_is_undone_with_its_subgraphs():
    archive = s3store.open("memory://wrong-prune")
    graph = line(line(step).compile()).compile(saver := LangGraphSaver(archive))
    for _ in range(3):
        graph.invoke({"steps": ["x" * 3000]}, config("t"))
    before = [*saver.list(config("t"))]
    assert gc(archive, keep_checkpoints=1) == ["t"]
    assert archive.checkpoints.thread("t").checkpoint_count == 1
    archive.trash.restore("thread", "t")
    assert [*LangGraphSaver(s3store.open(archive.url)).list(config("t"))] == before
