"""Through the real `ConversationManager`: the stock one, and `conversation_manager`."""

import json
import subprocess
import sys

import pytest

import s3store

pytest.importorskip("harnessutils")

from harnessutils import (
    ConversationManager,
    HarnessConfig,
    Message,
    MessageHooks,
    TextPart,
    ToolPart,
    Usage,
    maintenance,
)
from harnessutils.models.parts import ToolState

from s3store.integrations.harness_utils import HarnessStorage, conversation_manager
from tests.support.examples import run_example
from tests.support.prose import prose
from tests.support.tokens import count_words


@pytest.fixture(autouse=True)
def words_for_tokens(monkeypatch):
    count_words(monkeypatch)


def stock(archive, **kwargs):
    return ConversationManager(HarnessStorage(archive), **kwargs)


@pytest.fixture(params=[stock, conversation_manager])
def make(request):
    return request.param


@pytest.fixture
def opened(make, options):
    """Each call stands for another process."""
    return lambda **kwargs: make(s3store.open(**options), **kwargs)


def message(n, **fields):
    text = prose(n, 900)
    state = ToolState("completed", output=text[600:], summary_text="in short")
    tool = ToolPart(tool="read", call_id=f"call_{n}", state=state)
    parts = [TextPart(text=text[:300]), TextPart(text=text[300:600]), tool]
    return Message(f"msg_{n}", "assistant", parts, **fields)


def started(manager, count):
    manager.create_conversation("c")
    messages = [message(n) for n in range(count)]
    for each in messages:
        manager.add_message("c", each)
    return messages


def test_a_conversation_comes_back(opened):
    messages = started(opened(), 12)
    assert opened().get_messages("c") == messages


def test_a_truncated_output_is_kept_whole(opened):
    manager = opened()
    text = prose(0, 500_000)
    assert len(manager.truncate_tool_output(text, "mcp/read")) < len(text)
    [output] = manager.storage.archive.outputs.list()
    assert opened().storage.load_truncated_output(output.id) == text


def test_cleanup_rewrites_parts_in_place(opened):
    manager = opened()
    manager.create_conversation("c")
    manager.add_message("c", message(0, metadata={"timestamp": 1}))
    opened().cleanup_stale_data("c", max_age_hours=0, execute=True)
    cleaned = message(0, metadata={"timestamp": 1})
    cleaned.parts[2].state.output = ""
    assert opened().get_messages("c") == [cleaned]


def test_a_cleanup_does_not_bring_back_what_a_restore_took_out(memory, monkeypatch):
    manager = conversation_manager(memory)
    manager.create_conversation("c")
    manager.create_snapshot("c", "empty")
    manager.add_message("c", message(0, metadata={"timestamp": 1}))

    def restore_first(**arguments):
        conversation_manager(memory).restore_snapshot("empty")
        return cleanup(**arguments)

    cleanup = maintenance.cleanup_stale_data
    monkeypatch.setattr(maintenance, "cleanup_stale_data", restore_first)
    assert manager.cleanup_stale_data("c", max_age_hours=0, execute=True)["stale_outputs_pruned"]
    assert manager.get_messages("c") == []


def test_the_summaries_of_pruned_outputs_reach_other_processes(memory):
    config = HarnessConfig()
    config.pruning.prune_protect = config.pruning.prune_minimum = config.pruning.protect_turns = 0
    manager = conversation_manager(memory, config=config)
    manager.create_conversation("c")
    for n in range(3):
        manager.add_message("c", Message(f"question_{n}", "user", [TextPart(text="?")]))
        (answer := message(n)).parts[2].state.summary_text = None
        manager.add_message("c", answer)
    pruned = manager.prune_before_turn("c", summarizer=lambda tool, output: "the gist")["pruned"]
    assert str(stock(memory).to_model_format("c")).count("[Summarized: the gist]") == pruned > 0


def test_a_manager_sees_what_others_add(memory):
    manager, other = conversation_manager(memory), conversation_manager(memory)
    messages = started(manager, 1)
    assert manager.get_messages("c") == messages
    other.add_message("c", later := message(1))
    assert manager.get_messages("c") == [*messages, later]
    assert len(manager.create_snapshot("c").messages) == 2


def test_a_deleted_conversation_can_be_created_again(make, memory):
    manager = make(memory)
    started(manager, 1)
    manager.to_model_format("c")
    memory.conversations.delete("c")
    messages = started(manager, 2)
    assert make(memory).get_messages("c") == messages
    assert manager.storage.load_conversation("c")["id"] == "c"


def test_snapshots_restore_back_and_forth_in_other_processes(opened):
    manager = opened()
    messages = started(manager, 2)
    manager.create_snapshot("c", "early")
    early = manager.storage.load_conversation("c")
    manager.add_message("c", later := message(2, tokens=Usage(input=5)))
    manager.create_snapshot("c", "late")

    assert manager.restore_snapshot("early") == "c"
    assert manager.get_messages("c") == opened().get_messages("c") == messages
    assert opened().storage.load_conversation("c") == early

    reused = Message("msg_2", "user", [TextPart(text="another")], metadata={"timestamp": 2**50})
    manager.add_message("c", reused)
    assert opened().get_messages("c") == [*messages, reused]
    opened().restore_snapshot("late")
    assert opened().get_messages("c") == [*messages, later]


def test_an_interrupted_restore_can_be_repeated(options):
    manager = stock(s3store.open(**options))
    messages = started(manager, 2)
    manager.create_snapshot("c", "s")
    manager.storage.messages["c"] = {}  # Its first write.
    stock(s3store.open(**options)).restore_snapshot("s")
    assert stock(s3store.open(**options)).get_messages("c") == messages


def test_an_exported_snapshot_restores_into_an_empty_archive(tmp_path):
    source, target = (conversation_manager(tmp_path / name) for name in ("source", "target"))
    messages = started(source, 2)
    source.export_snapshot(source.create_snapshot("c").snapshot_id, tmp_path / "s.json")
    target.restore_snapshot(target.import_snapshot(tmp_path / "s.json").snapshot_id)
    assert target.get_messages("c") == messages


def test_add_message_does_what_the_stock_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 2e9)

    def outcome(make):
        after = []
        hooks = MessageHooks(
            on_before_add_message=lambda _, old: message(7, tokens=old.tokens),
            on_after_add_message=lambda id, new: after.append(make(folder).get_messages(id)),
        )
        manager = make(folder := tmp_path / make.__name__, message_hooks=hooks)
        manager.create_conversation("c", "project")
        manager.add_message("c", message(0, tokens=Usage(input=3, output=4)))
        return after, manager.get_messages("c"), manager.storage.load_conversation("c")

    after, cached, conversation = outcome(conversation_manager)
    assert (after, cached, conversation) == outcome(stock)
    assert [each.id for each in cached] == ["msg_7"]
    assert conversation["metadata"]["velocity"]["turn_deltas"] == [7]


def test_a_refused_message_leaves_nothing_and_a_first_one_hides_no_history(archive):
    manager = conversation_manager(archive)
    with pytest.raises(FileNotFoundError, match="create_conversation"):
        manager.add_message("c", message(0))
    assert archive.conversations.list().items == []
    messages = started(manager, 1)
    bad = message(1)
    bad.parts[2].metadata["object"] = object()
    with pytest.raises(s3store.InvalidValueError):
        manager.add_message("c", bad)
    assert manager.get_messages("c") == messages

    resumed = conversation_manager(archive)
    resumed.add_message("c", new := message(2))
    assert resumed.get_messages("c") == [*messages, new]


def test_add_message_is_one_request_and_two_trips_cold(wire):
    manager = conversation_manager(s3store.open(**wire.options))
    started(manager, 1)
    with wire.measure() as cost:
        manager.add_message("c", message(1, tokens=Usage(input=1)))
    assert cost.requests == 1
    cold = conversation_manager(s3store.open(**wire.options))
    cold.create_conversation("the first write checks the server")
    with wire.measure() as cost:
        cold.add_message("c", message(2))
    assert (cost.requests, cost.trips) == (2, 2)


def test_get_messages_of_an_unchanged_conversation_is_one_trip(wire):
    manager = conversation_manager(s3store.open(**wire.options))
    messages = started(manager, 3)
    with wire.measure() as cost:
        assert manager.get_messages("c") == messages
    assert (cost.requests, cost.trips) == (2, 1)


@pytest.mark.slow
def test_500_messages_come_back_in_at_most_15_requests(wire, s3_options):
    messages = started(conversation_manager(s3store.open(**s3_options)), 500)
    reader = stock(s3store.open(**wire.options))
    with wire.measure() as cost:
        assert reader.get_messages("c") == messages
    assert cost.requests <= 15
    assert cost.trips == 2


def test_an_outage_is_an_error_and_never_a_message_without_parts(wire):
    started(conversation_manager(s3store.open(**wire.options)), 1)
    reader = stock(s3store.open(**wire.options))
    with wire.faults(errors={403: 1}), pytest.raises(s3store.S3StoreError):
        reader.get_messages("c")
    assert len(reader.get_messages("c")[0].parts) == 3


WORKER = """
import json, sys, s3store
from harnessutils import ConversationManager, Message, TextPart, Usage
from s3store.integrations.harness_utils import HarnessStorage, conversation_manager

name, archive = sys.argv[1], s3store.open(**json.loads(sys.argv[2]))
manager = ConversationManager(HarnessStorage(archive))
if name == "atomic":
    manager = conversation_manager(archive)
print(flush=True)
sys.stdin.read()
for n in range(3):
    id = f"{name}{n}"
    manager.add_message("c", Message(id, "user", [TextPart(text=id)], tokens=Usage(input=5)))
    manager.set_memory("p", id, n)
    manager.track_quality_metric("c", "staleness_score", len(name) + n / 10)
"""


def test_processes_that_share_a_conversation_lose_nothing(shared_options):
    manager = stock(s3store.open(**shared_options))
    manager.create_conversation("c")
    names, pipes = ("a", "bb", "atomic"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WORKER]
    workers = [subprocess.Popen([*command, n, json.dumps(shared_options)], **pipes) for n in names]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
        worker.stdout.close()
    assert [worker.wait(120) for worker in workers] == [0, 0, 0]

    reader = stock(s3store.open(**shared_options))
    ids = {f"{name}{n}" for name in names for n in range(3)}
    assert {m.id: m.parts[0].text for m in reader.get_messages("c")} == {id: id for id in ids}
    assert reader.list_memory("p").keys() == ids
    assert len(reader.get_quality_trend("c", "staleness_score")) == 9
    assert reader.storage.load_conversation("c")["metadata"]["velocity"]["turn_deltas"] == [5] * 9


@pytest.mark.slow
def test_the_example(tmp_path):
    output = run_example("harness_utils_resume", {"url": tmp_path})
    assert "resumed 2 messages" in output
    assert "restored 2 messages" in output
    assert s3store.open(tmp_path).conversations.list()[0].message_count == 2
