import json
import re

import pytest

pytest.importorskip("langgraph")
pytest.importorskip("s3store.ui", exc_type=ImportError)

from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

import s3store
from s3store.integrations.langgraph import LangGraphRecorder, LangGraphSaver
from tests.ui.graphs import Deltas, Noted, T, Transcribed, ask, chain, says


def newest_step(site):
    return site.get("checkpoints", id="t").text.split(" #")[1]


def fail(_):
    raise ValueError("No stock")


@pytest.mark.parametrize("state", [MessagesState, Transcribed, Deltas])
def test_a_thread_is_a_conversation_with_its_checkpoints_behind_it(site, state):
    ask(chain(site.archive, state, reply=says("Grüß dich")))
    page = site.get("thread", id="t")
    assert re.search("user .* #1 Hello assistant reply .* #2 Grüß dich", page.text)
    assert "Grüß dich" in site.ask(page.link("<time")).text + site.ask(page.link("#2")).text
    steps = site.get("checkpoints", id="t").text
    assert re.search(r"#3 reply .*? messages\S* \w+ \(class\) AIMessage content Grüß dich", steps)
    assert "versions_seen" not in steps and "branch:to" not in steps
    last = site.get("checkpoint", thread="t", id=site.archive.checkpoints.get("t").id)
    assert "Hello" in last.text
    state = json.loads(site.ask(last.link("Download JSON")).body)["state"]
    assert state["channel_values"]["messages"][1]["content"] == "Grüß dich"


def test_each_step_on_a_delta_channel_shows_its_own_message_even_at_a_snapshot(site):
    ask(chain(site.archive, Deltas, **{f"n{n}": says(f"said {n}") for n in range(7)}))
    text = site.get("checkpoints", id="t").text
    assert re.findall(r"said (\d)", text) == [*"6543210"] and "removed" not in text


def test_an_interrupt_is_pending_only_until_it_is_answered(site):
    app = chain(site.archive, approve=lambda _: {"note": [interrupt("Pay?"), interrupt("Sure?")]})
    ask(app)
    assert "Paused at approve" in site.get("threads").text
    assert "Paused at approve Asked Pay?" in site.get("thread", id="t").text
    paused = site.archive.checkpoints.get("t").id
    app.invoke(Command(resume="yes"), T)
    assert "Paused at approve Asked Sure? Earlier answer yes" in site.get("thread", id="t").text
    app.invoke(Command(resume="quite"), T)
    pages = [site.get("threads"), site.get("thread", id="t"), site.get("checkpoints", id="t")]
    for page in *pages, site.get("checkpoint", thread="t", id=paused):
        assert "Paused" not in page.text and "Pending" not in page.text
    assert "Answered interrupt at approve Asked Sure? Answer yes Answer quite" in pages[2].text


def test_an_interrupt_that_new_input_passed_over_is_not_pending(site):
    app = chain(site.archive, approve=says("Fine"))
    ask(chain(site.archive, approve=chain(None, inner=lambda _: interrupt("Pay?"))))
    ask(app)
    text = site.get("checkpoints", id="t").text
    assert "Went on after an interrupt at approve" in text and "Paused" not in text


def test_an_error_names_its_node_also_after_an_answer_and_in_a_subgraph(site):
    inner = chain(None, check=lambda state: fail(interrupt("Pay?")))
    app = chain(site.archive, greet=says("Hi"), order=inner)
    ask(app)
    assert "Paused at order" in site.get("threads").text
    with pytest.raises(ValueError):
        app.invoke(Command(resume="yes"), T)
    assert "Failed in order" in site.get("threads").text
    assert "ValueError('No stock')" in site.get("thread", id="t").text
    assert re.search("in order .* Failed in check", site.get("checkpoints", id="t").text)


def test_a_sent_task_and_a_breakpoint_name_their_nodes(site):
    graph = StateGraph(Noted).add_node("buy", fail).add_node("look", says("Found"))
    graph.add_conditional_edges(START, lambda _: [Send("look", {}), Send("buy", {})])
    with pytest.raises(ValueError):
        ask(graph.compile(checkpointer=LangGraphSaver(site.archive)))
    assert "Failed in buy" in site.get("threads").text
    app = chain(site.archive, first=says("a"), second=says("b"))
    app.invoke({"messages": []}, {"configurable": {"thread_id": "u"}}, interrupt_before=["second"])
    assert [(t.node, t.status) for t in site.archive.checkpoints.tasks("u")] == [
        ("second", "waiting")
    ]


def test_a_fork_is_named_on_every_page_and_a_subgraph_is_no_fork(site):
    nodes = {f"n{n}": says(f"said {n}") for n in range(12)}
    app = chain(site.archive, inner=chain(None, deep=says("Deep")), **nodes)
    ask(app)

    def whole():
        return " ".join(page.text for page in site.walk(site.get("checkpoints", id="t"), "Older"))

    assert not re.search("Branches|Forks|Left behind", whole())
    [early] = [state for state in app.get_state_history(T) if state.next == ("n1",)]
    app.update_state(early.config, {"note": "edited"})
    assert re.search("State edited Branches from #7 .* note added edited", whole())
    assert whole().count("Left behind") == 11 and "#7 n0 Forks into 2" in whole()


def test_a_window_that_slides_and_fields_that_are_emptied(site):
    def slide(state):
        first, second = state["messages"][:2]
        emptied = AIMessage(second.content, id=second.id)
        return {"messages": [RemoveMessage(first.id), emptied, AIMessage("New")], "note": None}

    calls = [{"name": "ls", "args": {}, "id": "1"}]
    old = [AIMessage(f"said {n}", name="ann", tool_calls=calls) for n in range(40)]
    chain(site.archive, slide=slide).invoke({"messages": old, "note": "x"}, T)
    found = re.findall(r"(\S+) (added|removed|changed)", text := newest_step(site))
    assert found == [
        ("messages[0]", "removed"),
        ("messages[0].name", "changed"),
        ("messages[0].tool_calls", "changed"),
        ("messages[39]", "added"),
        ("note", "changed"),
    ]
    assert "ann null" in text and "[] messages[39]" in text and "note changed x null" in text


def test_a_long_state_shows_its_newest_messages(site):
    old = [AIMessage(f"said {n} " + "x" * 1000) for n in range(600)]
    chain(site.archive, reply=says("The answer")).invoke({"messages": old}, T)
    page = site.get("checkpoint", thread="t", id=site.archive.checkpoints.get("t").id)
    assert "said 599" in page.text and "said 300" not in page.text and page.link("Show all items")
    assert "Messages 552 to 601 of 601" in site.get("thread", id="t").text


def test_a_thread_and_its_run_lead_to_each_other(site):
    recorder = LangGraphRecorder(site.archive)
    ask(chain(site.archive, reply=says("Hi")), config=T | {"callbacks": [recorder]})
    recorder.force_flush()
    site.archive.artifacts.put("t", "report.md", "Done")
    [run] = site.archive.runs.list()
    owner = site.ask(site.get("artifact", conversation="t", name="report.md").link("<bdi>t<"))
    assert "Thread t" in owner.html and f'data-poll="{site.base}thread?' in owner.html
    page = site.ask(site.get("conversation", id=run.conversation_id).headers["location"])
    assert f"run?id={run.id}" in page.html and "report.md" in page.text
    assert site.get("run", id=run.id).link("t<") == site.path("thread", id="t")


def test_a_link_to_a_subagents_message_opens_at_it(site):
    inner = chain(None, deep=says("Private"))
    ask(chain(site.archive, call=lambda _: inner.invoke({"messages": []}) and {"note": 1}))
    [private] = [m for m in site.archive.readable("t", subgraphs=True) if m.text == "Private"]
    assert "Private" not in site.get("thread", id="t").text
    page = site.ask(site.get("thread", id="t", at=private.id).headers["location"])
    assert "Private" in page.html.partition("message marked")[2]
    assert private.subgraph.startswith("call:") and page.text.count("In a subagent") == 1


@pytest.mark.slow
@pytest.mark.parametrize("state", [MessagesState, Deltas])
def test_the_pages_of_a_long_thread_take_four_trips(serve, wire, state):
    archive = s3store.open("memory://")
    app = chain(archive, state, **{f"n{n}": says("Hi") for n in range(10)})
    for turn in range(25):
        ask(app, " ".join(f"{hash((turn, n)):x}" for n in range(300)))
    last, [old] = archive.checkpoints.get("t").id, archive.readable("t", first=1)
    archive.workspaces.open("t").write("notes.md", "Draft")
    archive.copy(s3store.open(**wire.options))
    trips = {}
    for page, query in [
        ("conversation", {"id": "t", "or": "thread"}),  # The link from the thread's workspace.
        ("thread", {"id": "t"}),
        ("thread", {"id": "t", "at": old.id}),
        ("checkpoints", {"id": "t"}),
        ("checkpoint", {"thread": "t", "id": last}),
        ("message", {"thread": "t", "id": old.id}),
    ]:
        site = serve(s3store.open(**wire.options))
        with wire.measure(0.4) as cost:
            assert site.get(page, **query).status == 200
        trips[page, *query] = cost.trips
    assert max(trips.values()) <= 4, trips
