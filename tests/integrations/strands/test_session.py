import asyncio
import contextlib
import contextvars
import copy
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

pytest.importorskip("strands")

from strands import hooks
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
    SummarizingConversationManager,
)
from strands.bidi.agent import BidiAgent
from strands.bidi.models.model import BidiModel
from strands.multiagent import GraphBuilder, Status, Swarm
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.types.exceptions import (
    SessionException,
    StorageError,
)

import s3store
from s3store.integrations.strands import StrandsSessionManager, StrandsStorage
from tests.integrations.strands.support import Echo, agent_on, bare, session_of, texts, unlimited
from tests.support.buckets import in_forks
from tests.support.examples import run_example
from tests.support.prose import prose
from tests.support.proxy import Reply

pytestmark = pytest.mark.filterwarnings("ignore:The conversation_manager", "ignore:context_window")


def history(count):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": [{"text": prose(n)}]} for n in range(count)]


def test_an_agent_resumes_with_its_messages_and_state(options):
    first = agent_on(s3store.open(**options), "Ann's/session")
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG\xff"}}}
    first([{"text": "look \ud83d\x00\r\n"}, image])
    first("call count")

    archive = s3store.open(**options)
    second = agent_on(archive, "Ann's/session")
    assert session_of(second) == session_of(first)
    second("call count")
    assert second.state.get("count") == 2
    stored = archive.conversations.messages("Ann's/session")
    assert [message.data for message in stored] == second.messages
    assert stored[0].data["content"][1] == image


MANAGERS = {
    "null": NullConversationManager,
    "window": lambda: SlidingWindowConversationManager(window_size=6),
    "pinned": lambda: SlidingWindowConversationManager(window_size=6, pin_first=2),
    "summary": lambda: SummarizingConversationManager(0.5, preserve_recent_messages=2),
}


def without_ids(value):
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if k not in ("tracking_id", "metrics")}
    return [*map(without_ids, value)] if isinstance(value, list) else value


ODD_STATE = [None, True, 1, 1.0, "", "é\x00", [], {"$bytes": [{}]}, ["$tuple", 1], 2**70]
ODD_PROMPTS = [
    [{"text": "look"}, {"image": {"format": "png", "source": {"bytes": b"\xff\x00"}}}],
    [{"text": "é\x00\r\n"}, {"cachePoint": {"type": "default"}}],
    [
        {"role": "assistant", "content": [], "metadata": {}},
        {"role": "user", "content": [{"text": "several"}]},
    ],
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("manager", MANAGERS)
def test_it_restores_what_strands_own_snapshots_in_files_restore(memory, tmp_path, manager, seed):
    rng, storage = random.Random(seed), LocalFileStorage(f"{tmp_path}/strands")

    def restart():
        theirs = SnapshotSessionManager("s", storage=storage)
        ours = StrandsSessionManager(memory, "s")
        return [
            bare(session_manager=sessions, conversation_manager=MANAGERS[manager]())
            for sessions in (ours, theirs)
        ]

    agents, asked = restart(), []
    prompts = ["hello", "call count", "call approve", "call absent", "a secret", *ODD_PROMPTS]
    prompts += ["overflow"] * 2 * (manager in ("window", "summary"))
    for step in range(14):
        prompt, edit = rng.choice(prompts), 1 if asked else rng.random()
        key, value = rng.choice(["k", "a/b", "é"]), rng.choice(ODD_STATE)
        if asked:
            prompt = [{"interruptResponse": {"interruptId": asked[0].id, "response": [value]}}]
        for agent in agents:
            if edit < 0.1:
                del agent.messages[:]
            elif edit < 0.2 and agent.messages:
                agent.messages[0]["content"].append({"text": f"edit {step}"})
            elif edit < 0.5:
                agent.state.set(key, value)
            elif edit < 0.6:
                agent.state.delete(key)
            asked = agent(copy.deepcopy(prompt)).interrupts
        ours, theirs = restored = restart()
        assert repr(without_ids(session_of(ours))) == repr(without_ids(session_of(theirs)))
        assert ours.messages == agents[0].messages
        if rng.random() < 0.5:
            agents = restored


def test_messages_that_leave_the_window_stay_in_the_conversation(memory):
    agent = agent_on(memory, conversation_manager=MANAGERS["window"]())
    for n in range(10):
        agent(f"q{n}")
    assert len(agent.messages) == 6
    everything = [text for n in range(10) for text in (f"q{n}", f"re: q{n}")]
    assert texts(memory.conversations.messages("s")) == everything


def test_a_redaction_replaces_the_message_in_the_archive(memory):
    agent_on(memory)("my secret is 1234")
    assert texts(memory.conversations.messages("s")) == ["[redacted]", "blocked"]
    assert texts(agent_on(memory).messages) == ["[redacted]", "blocked"]


def test_gc_leaves_no_trace_of_a_large_redacted_message(tmp_path):
    def traces():
        files = (path for path in tmp_path.glob("*/conversations/**/*") if path.is_file())
        unzip = zstandard.ZstdDecompressor().stream_reader
        return [
            f
            for f in files
            if b"secret 1234" in unzip(f.read_bytes(), read_across_frames=True).read()
        ]

    with s3store.open(tmp_path) as archive:
        agent_on(archive)(f"secret 1234 {prose(0, 200_000)}")
        assert traces()
        archive.gc()
    assert traces() == []


def test_the_managers_methods_work_when_called_directly(memory):
    sessions = StrandsSessionManager(memory, "s")
    agent = bare(session_manager=sessions)
    hidden = {"role": "user", "content": [{"text": "hidden"}]}
    with pytest.raises(SessionException, match="No message to redact"):
        sessions.redact_latest_message(hidden, agent)
    sessions.append_message({"role": "user", "content": [{"text": "plain"}]}, agent)
    assert texts(agent_on(memory).messages) == ["plain"]
    sessions.redact_latest_message(hidden, agent)
    for value in (1, True):
        agent.state.set("k", value)
        sessions.sync_agent(agent)
    assert texts(memory.conversations.messages("s")) == ["hidden"]
    assert agent_on(memory).state.get("k") is True


def test_one_prompt_sent_twice_is_stored_twice(memory):
    agent, prompt = agent_on(memory), [{"role": "user", "content": [{"text": "again"}]}]
    agent(prompt)
    agent(prompt)
    assert texts(agent_on(memory).messages) == ["again", "re: again"] * 2


def test_what_a_hook_changes_is_in_the_same_save(memory):
    def mask(event: hooks.MessageAddedEvent):
        seen.append(texts(memory.conversations.messages("s")) if seen else [])
        event.message["content"] = [{"text": "***"}]

    seen = []
    agent_on(memory, hooks=[mask])("4111")
    assert seen == [[], ["***"]]


def test_an_interrupt_is_answered_after_a_restart(memory):
    [interrupt] = agent_on(memory)("call approve").interrupts
    agent = agent_on(memory)
    agent([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])
    assert agent.messages[2]["content"][0]["toolResult"]["content"] == [{"text": "yes"}]
    assert session_of(agent_on(memory)) == session_of(agent)


def test_of_two_workers_that_answer_under_a_lease_the_second_finds_it_answered(memory):
    [interrupt] = agent_on(memory)("call approve").interrupts

    def answer(_):
        with memory.conversations.lease("s"), contextlib.suppress(ValueError):
            response = {"interruptId": interrupt.id, "response": "yes"}
            return agent_on(memory)([{"interruptResponse": response}]).stop_reason

    with ThreadPoolExecutor() as workers:
        assert {*workers.map(answer, "ab")} == {"end_turn", None}


def test_a_stateful_model_gets_its_state_and_no_history(memory):
    class Stateful(Echo):
        stateful = True

        async def stream(self, messages, *args, model_state, **kwargs):
            model_state["turns"] = model_state.get("turns", 0) + 1
            async for event in super().stream(messages):
                yield event

    agent_on(memory, model=Stateful())("hi")
    restored = session_of(agent_on(memory, model=Stateful()))
    assert (restored["messages"], restored["model_state"]) == ([], {"turns": 1})
    assert texts(memory.conversations.messages("s")) == ["hi", "re: hi"]


async def test_a_bidirectional_agent_resumes(memory):
    class Silent(BidiModel):
        update_config, get_config = Echo.update_config, Echo.get_config
        model_id = "silent"

        async def start(self, *args, **kwargs): ...
        async def stop(self): ...
        async def send(self, content): ...
        async def receive(self):
            yield await asyncio.Event().wait()

    def build():
        return BidiAgent(model=Silent(), session_manager=StrandsSessionManager(memory, "s"))

    agent = build()
    await agent.start()
    await agent.send("hello")
    await agent._update_message({**agent.messages[0], "content": [{"text": "hello there"}]})
    assert texts(memory.conversations.messages("s")) == ["hello there"]
    agent.state.set("k", 1)
    await agent.stop()
    assert session_of(build()) == session_of(agent)


def test_messages_removed_from_the_conversation_are_left_out(memory):
    agent = agent_on(memory, conversation_manager=MANAGERS["window"]())
    for n in range(8):
        agent(f"q{n}")
    for number in (*range(8), 14, 15):
        memory.conversations.pop("s", f"default/{number}")
    restored = agent_on(memory, conversation_manager=MANAGERS["window"]())
    assert restored.messages == agent.messages[:4]


def test_agents_with_their_own_ids_share_a_session(memory):
    sessions = StrandsSessionManager(memory, "s")
    agents = [bare(agent_id=id, session_manager=sessions) for id in "ab"]
    agents.append(agent_on(memory, agent_id="c"))
    for _ in range(3):
        for agent in agents:
            agent(f"call count {agent.agent_id}")
    for agent in agents:
        assert session_of(agent_on(memory, agent_id=agent.agent_id)) == session_of(agent)
    assert memory.conversations.get("s").message_count == 36


def graph_on(archive, ran, fail=None):
    def before(event: hooks.BeforeNodeCallEvent):
        if event.node_id == fail:
            event.interrupt("go on?")
        ran.append(event.node_id)

    class Watch(hooks.HookProvider):
        def register_hooks(self, registry, **kwargs):
            registry.add_callback(hooks.BeforeNodeCallEvent, before)

    builder = GraphBuilder()
    for name in "abcd":
        builder.add_node(bare(name=name), name)
    for edge in ("ab", "ac", "bd", "cd"):
        builder.add_edge(*edge)
    builder.set_max_node_executions(10).set_hook_providers([Watch()])
    return builder.set_session_manager(StrandsSessionManager(archive, "s")).build()


def test_a_graph_resumes_at_the_node_where_it_stopped(memory):
    ran = []
    [interrupt] = graph_on(memory, ran, fail="d")("task").interrupts
    assert sorted(ran) == ["a", "b", "c"]
    behind, graph = graph_on(memory, []), graph_on(memory, ran, fail="d")
    answer = [{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}]
    result = graph(answer)
    assert (result.status, sorted(result.results)) == (Status.COMPLETED, [*"abcd"])
    assert sorted(ran) == [*"abcd"]
    with pytest.raises(s3store.ConflictError, match="orchestrator"):
        behind(answer)


def test_a_swarm_resumes_inside_its_agent(memory):
    class Asks(Echo):
        def stream(self, messages, *args, **kwargs):
            asking = [{"content": [{"text": "call approve"}]}]
            return super().stream(asking if len(messages) == 1 else messages)

    def swarm():
        nodes = [bare(name="clerk", model=Asks())]
        return Swarm(nodes, session_manager=StrandsSessionManager(memory, "s"))

    [interrupt] = swarm()("task").interrupts
    result = swarm()([{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}])
    assert result.status == Status.COMPLETED
    assert texts([result.results["clerk"].result.message]) == ["re: result"]


def test_a_message_with_its_state_is_one_request(wire):
    agent = unlimited(s3store.open(**wire.options))
    agent("warm up")
    with wire.measure(quiet=0) as cost:
        agent("call count")
    assert [request.method for request in cost.log] == ["PUT"] * 4
    assert unlimited(s3store.open(**wire.options)).state.get() == {"count": 1}


def test_resuming_1000_messages_takes_at_most_4_requests(wire):
    sessions = StrandsSessionManager(s3store.open(**wire.options), "s")
    agent = bare(session_manager=sessions, conversation_manager=NullConversationManager())
    messages = history(1000)
    for start in range(0, 1000, 4):
        agent.messages += messages[start : start + 4]
        sessions.sync_agent(agent)
    with wire.measure() as whole:
        assert unlimited(s3store.open(**wire.options)).messages == messages
    assert whole.requests <= 4
    assert whole.trips == 2

    del agent.messages[:-40]
    sessions.sync_agent(agent)
    with wire.measure(quiet=0) as window:
        assert unlimited(s3store.open(**wire.options)).messages == messages[-40:]
    assert window.requests <= 3


def test_a_restored_message_that_is_changed_in_place_is_saved(memory):
    agent_on(memory)("hello")
    restored = agent_on(memory)
    assert type(restored.messages) is list
    restored.messages[0]["content"][0]["text"] = "changed"
    restored("again")
    assert agent_on(memory).messages[0]["content"] == [{"text": "changed"}]


def test_the_copy_that_falls_behind_is_refused_before_its_model_is_called(memory):
    ahead, behind = agent_on(memory), agent_on(memory)
    ahead("first")
    with pytest.raises(s3store.ConflictError, match="agent 'default' of the session 's'"):
        behind("second")
    assert behind.messages == []
    assert texts(memory.conversations.messages("s")) == ["first", "re: first"]


@pytest.mark.parametrize("ids", ["aa", "ab"])
def test_two_processes_lose_no_acknowledged_turn(shared_options, ids):
    def work(n):
        archive = s3store.open(**shared_options)
        for turn in range(8):
            for attempt in range(200):
                try:
                    unlimited(archive, agent_id=ids[n])(f"{n}.{turn}.{attempt}")
                except Exception as error:  # The event loop wraps what is raised inside it.
                    cause = getattr(error, "original_exception", error)
                    assert ids == "aa" and isinstance(cause, s3store.ConflictError)
                else:
                    archive.stores.open(f"acknowledged-{n}")[f"{n}.{turn}.{attempt}"] = True
                    break

    assert in_forks(2, work) == [0, 0]
    archive = s3store.open(**shared_options)
    for n in range(2):
        found = texts(unlimited(archive, agent_id=ids[n]).messages)
        acknowledged = [*archive.stores.open(f"acknowledged-{n}")]
        assert len(set(found)) == len(found)
        assert [found[found.index(q) + 1] for q in acknowledged] == [
            f"re: {q}" for q in acknowledged
        ]
        assert len(acknowledged) == 8


def test_dropped_replies_lose_and_double_nothing(wire):
    agent = unlimited(s3store.open(**wire.options))
    with wire.faults(drop=0.1):
        for n in range(30):
            agent(f"q{n}")
    assert any(request.status == 0 for request in wire.log)
    expected = [text for n in range(30) for text in (f"q{n}", f"re: q{n}")]
    archive = s3store.open(**wire.options)
    assert texts(archive.conversations.messages("s")) == expected
    assert texts(unlimited(archive).messages) == expected


@pytest.mark.parametrize("landed", [True, False])
def test_a_save_of_unknown_outcome_is_settled_by_the_next(wire, landed):
    sessions = StrandsSessionManager(s3store.open(**wire.options, timeout=0.3), "s")
    agent = bare(session_manager=sessions)
    agent("first")
    with (
        wire.faults(rule=lambda request: Reply(500, "InternalError", forward=landed)),
        pytest.raises(s3store.OutcomeUnknownError),
    ):
        sessions.append_message({"role": "user", "content": [{"text": "unsure"}]}, agent)
    agent("third")
    expected = ["first", "re: first", "unsure", "third", "re: third"]
    assert texts(s3store.open(**wire.options).conversations.messages("s")) == expected


def test_a_refused_prompt_leaves_nothing_and_its_retry_is_there_once(memory):
    agent = agent_on(memory)
    agent("first")
    with memory.conversations.lease("s"), pytest.raises(s3store.LeasedError):
        contextvars.Context().run(agent, "second")
    assert texts(agent.messages) == ["first", "re: first"]
    agent("second")
    stored = memory.conversations.messages("s")
    assert texts(stored) == texts(agent_on(memory).messages) == texts(agent.messages)
    assert texts(stored) == ["first", "re: first", "second", "re: second"]
    assert [message.id for message in stored] == [f"default/{n}" for n in range(4)]


@pytest.mark.parametrize("same_agent", [True, False])
async def test_a_worker_goes_on_after_it_cancels_a_save_in_flight(wire, same_agent):
    archive, loop = s3store.open(**wire.options), asyncio.get_running_loop()
    agent, arrived = agent_on(archive), asyncio.Event()
    await agent.invoke_async("first")

    def slow(request):
        loop.call_soon_threadsafe(arrived.set)
        time.sleep(0.1)

    with wire.faults(rule=slow):
        task = asyncio.create_task(agent.invoke_async("cancelled"))
        await arrived.wait()
        task.cancel()
        await asyncio.wait([task])
    await (agent if same_agent else agent_on(archive)).invoke_async("next")
    assert task.cancelled()
    expected = ["first", "re: first", "cancelled", "next", "re: next"]
    assert texts(agent_on(archive).messages) == expected


def test_numpy_values_are_stored_as_the_values_that_they_stand_for(memory):
    numpy, sessions = pytest.importorskip("numpy"), StrandsSessionManager(memory, "s")
    agent = bare(session_manager=sessions)
    agent.state.set("score", numpy.float64(0.5))  # Strands takes no other NumPy number as state.
    result = {"json": {"n": numpy.int64(3), "all": numpy.array([1, 2])}}
    agent.messages.append({"role": "user", "content": [result]})
    for _ in range(2):
        sessions.sync_agent(agent)
    restored = agent_on(memory)
    assert repr(restored.state.get()) == "{'score': 0.5}"
    assert repr(restored.messages[0]["content"]) == "[{'json': {'n': 3, 'all': [1, 2]}}]"
    assert memory.conversations.get("s").version == 1


def test_an_outage_is_never_an_empty_session(wire):
    archive = s3store.open(**wire.options, timeout=0.2)
    with wire.faults(errors={503: 1}):
        with pytest.raises(s3store.UnavailableError):
            agent_on(archive)
        storage = StrandsStorage(archive)
        for call in (storage.read("a/b"), storage.list(""), storage.list("a/b/c")):
            with pytest.raises(StorageError):
                asyncio.run(call)


async def test_the_event_loop_runs_during_every_save(wire):
    archive, loop = s3store.open(**wire.options), asyncio.get_running_loop()
    agent, graph, storage = agent_on(archive), graph_on(archive, []), StrandsStorage(archive)
    with wire.faults(
        rule=lambda _: asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(9)
    ):
        await agent.invoke_async("call count")
        await graph.invoke_async("task")
        await storage.write("a", b"1")
        assert (await storage.list(""), await storage.read("a")) == (["a"], b"1")
    assert archive.stats().retries == 0


@pytest.mark.slow
def test_the_example_runs(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    printed = run_example("strands_session")
    assert printed.endswith("2 runs recorded\n")
    assert "resumed with 2 messages and state {'name': 'Ann'}" in printed
