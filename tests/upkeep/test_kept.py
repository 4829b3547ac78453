"""What a hold keeps, through the calls that users make."""

import json
import random
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import s3store
from s3store import NewMessage, Plan, Run, ToolCall
from tests.support import stored
from tests.support.compaction import eager_compaction

SECRET = "4111-1111"
NOISE = random.Random(0).randbytes(3000).hex()  # Large enough to be kept as a patch.
RECORDS = {"conversation": "c", "store": "s", "plan": "p", "run": "r", "thread": "t"}


def hold_all(archive):
    """Make one record of each kind. Returns the function that puts them on hold."""
    archive.conversations.append("c", "hello", ["part"], id="m0", metadata={"title": "t"})
    archive.stores.open("s")["other"] = 1
    archive.plans.save(Plan(id="p"))
    archive.runs.save(Run(id="r"))
    archive.checkpoints.save("t", "first", {})
    return lambda: [archive.retention.hold(kind, id) for kind, id in RECORDS.items()]


def store(archive):
    return archive.stores.open("s")


def in_transaction(archive, lock):
    with store(archive).transaction(lock=lock):
        store(archive)["k"] = "never seen"
        store(archive)["k"] = "new"


def message(archive, text):
    archive.conversations.append("c", text, [text], id="m")


def item(archive, text):
    store(archive)["k"] = text


def metadata(archive, text):
    archive.conversations.update("c", {"k": text})


def artifact(archive, text):
    archive.artifacts.put("c", "f", text)


def output(archive, text):
    archive.outputs.save("o", text, conversation_id="c")


def plan(archive, text):
    archive.plans.save(Plan(id="p", data=text))


def tool_call(archive, text):
    archive.runs.add_tool_call("r", ToolCall(id="call", tool_name="pay", input=text))


def run_value(archive, text):
    archive.runs.set_value("r", "v", text)


def checkpoint(archive, text):
    archive.checkpoints.save("t", "second", {"card": text}, parent="first")


def pending_write(archive, text):
    archive.checkpoints.add_writes("t", "first", {"task": text})


WRITES = {
    message: ("conversation", "messages"),
    metadata: ("conversation", "metadata"),
    artifact: ("conversation", "artifacts"),
    output: ("conversation", "outputs"),
    item: ("store", "items"),
    plan: ("plan", "plan"),
    tool_call: ("run", "tool_calls"),
    run_value: ("run", "values"),
    checkpoint: ("thread", "checkpoints"),
    pending_write: ("thread", "writes"),
}
EDITS = {
    **{write.__name__: (write, lambda a, write=write: write(a, "new")) for write in WRITES},
    "replace": (message, lambda a: a.conversations.replace("c", a.conversations.messages("c")[:1])),
    "pop": (message, lambda a: a.conversations.pop("c")),
    "set_data": (message, lambda a: a.conversations.set_data("c", "m", "new")),
    "set_part": (message, lambda a: a.conversations.set_part("c", "m", "0", "new")),
    "metadata function": (
        metadata,
        lambda a: a.conversations.update("c", lambda _: {"title": "t"}),
    ),
    "del": (item, lambda a: store(a).__delitem__("k")),
    "store pop": (item, lambda a: store(a).pop("k")),
    "popitem": (item, lambda a: store(a).popitem()),
    "transaction": (item, lambda a: in_transaction(a, lock=False)),
    "locked transaction": (item, lambda a: in_transaction(a, lock=True)),
}


def everything_kept(archive):
    return [(kind, i) for kind, id in RECORDS.items() for i in archive.retention.kept(kind, id)]


def text_of(archive, kind, kept):
    if kept.size is None:
        return str(kept.value)
    data = archive.retention.kept_bytes(kind, RECORDS[kind], kept.id)
    assert len(data) == kept.size
    return data.decode()


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", EDITS)
def test_what_an_edit_replaces_is_kept_until_the_release(world, name, large):
    archive, (write, edit), secret = world.archive, EDITS[name], SECRET + NOISE * large
    with eager_compaction() if large else nullcontext():
        hold = hold_all(archive)
        write(archive, secret)
        hold()
        edit(world.open())
        assert archive.gc(min_age="0s").ok
        assert archive.check(read_data=True).ok

        [(kind, kept)] = everything_kept(reader := world.open())
        assert (kind, kept.section, kept.reason) == (*WRITES[write], "hold")
        assert secret in text_of(reader, kind, kept)

        archive.retention.release(kind, RECORDS[kind])
        assert archive.gc(min_age="0s").ok
    assert everything_kept(archive) == []
    if name not in ("set_data", "set_part"):  # These leave the message's other half.
        assert world.holding(SECRET) == []


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_changes_nothing_keeps_nothing(world, write):
    hold = hold_all(archive := world.archive)
    write(archive, SECRET)
    hold()
    write(archive, SECRET)
    assert everything_kept(archive) == []


def test_messages_that_come_back_as_they_were_keep_nothing_and_their_times(world):
    chats = world.archive.conversations
    before = chats.extend("c", ["a", NewMessage("b", ["part"])])
    world.archive.retention.hold("conversation", "c")
    world.wait(days=1)
    chats.set_part("c", before[1].id, "0", "part")
    after = chats.replace("c", before)
    assert [m.created_at for m in after] == [m.created_at for m in before]
    assert world.archive.retention.kept("conversation", "c") == []


def test_bookkeeping_and_added_content_keep_nothing(world):
    archive = world.archive
    hold_all(archive)()
    chat, thread = s3store.Writer(), s3store.Writer()
    for n in range(3):
        archive.conversations.append("c", n, writer=chat)
        archive.runs.update("r", data=n)
        archive.checkpoints.save("t", n, n, writer=thread)
        archive.checkpoints.add_writes("t", 0, {n: n}, writer=thread)
    assert everything_kept(archive) == []


def test_a_section_that_nobody_declared_is_covered(world):
    hold_all(world.archive)()
    journal = world.archive.runs._journal("r")
    for value in (b"1", b"2"):
        journal.commit(lambda draft, value=value: draft["future"].put("k", value))
    [(_, kept)] = everything_kept(world.archive)
    assert (kept.section, kept.key, kept.value) == ("future", "k", 1)


def test_every_value_that_a_key_had_is_kept_in_order_with_its_time(world):
    hold_all(archive := world.archive)()
    for value in "abab":
        store(archive)["k"] = value
        world.wait(days=1)
    store(archive).clear()
    kept = archive.retention.kept("store", "s")
    assert [k.value for k in kept] == ["a", "b", "a", 1, "b"]
    assert [(k.kept_at - kept[0].kept_at).days for k in kept] == [0, 1, 2, 3, 3]


def test_equal_messages_are_each_kept(world):
    chats = world.archive.conversations
    chats.extend("c", ["yes", "yes", "yes"])
    world.archive.retention.hold("conversation", "c")
    chats.replace("c", ["Pay?", "yes"])
    chats.replace("c", [])
    kept = world.archive.retention.kept("conversation", "c")
    assert [k.value["data"] for k in kept] == ["yes", "yes", "yes", "Pay?", "yes"]


def test_an_artifact_version_that_stays_is_not_kept_and_survives_the_release(world):
    archive = world.archive
    archive.artifacts.put("c", "f", "one")
    archive.retention.hold("conversation", "c")
    archive.artifacts.put("c", "f", "two", keep_previous=True)
    assert archive.retention.kept("conversation", "c") == []
    archive.retention.release("conversation", "c")
    archive.gc(min_age="0s")
    assert archive.artifacts.get("c", "f", version=1).data == b"one"


def test_a_rewind_is_kept_once_and_outlasts_the_release(world):
    archive = world.archive
    archive.conversations.append("c", "taken out")
    archive.retention.hold("conversation", "c")
    archive.conversations.rewind("c", [])
    assert [k.reason for k in archive.retention.kept("conversation", "c")] == ["rewind"]
    archive.retention.release("conversation", "c")
    assert [m.data for m in archive.conversations.dropped("c")] == ["taken out"]


def in_two_steps(archive, history):
    archive.conversations.replace("c", [])
    archive.conversations.extend("c", history)


REWRITES = {
    "new ids": lambda a, h: a.conversations.replace("c", h),
    "same ids": lambda a, h: a.conversations.replace("c", [NewMessage(m, id=m[:9]) for m in h]),
    "new prompt": lambda a, h: a.conversations.replace("c", [f"Turn {len(h)}", *h]),
    "two steps": in_two_steps,
    "one item": item,
    "metadata": metadata,
    "plan": plan,
    "one checkpoint": checkpoint,
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewriting_the_whole_history_each_turn_keeps_a_linear_amount(world, name):
    hold_all(archive := world.archive)()
    history = [random.Random(turn).randbytes(250).hex() for turn in range(80)]
    for turn in range(1, len(history) + 1):
        REWRITES[name](archive, history[:turn])
    weight = 0
    for collection, id in [
        ("conversations", "c"),
        ("stores", "s"),
        ("plans", "p"),
        ("checkpoints", "t"),
    ]:
        head = getattr(archive, collection)._journal(id).read(lambda view: view.head)
        kept = [contents for name, contents in head.sections.items() if name.startswith("kept.")]
        weight += sum(c.inline.weight + sum(s.weight for s in c.segments) for c in kept)
    assert weight < 4 * 500 * len(history)  # Keeping each rewrite whole would be 40 times.
    found = "".join(str(kept.value) for _, kept in everything_kept(world.open()))
    assert all(text in found for text in history[:-1]) or name == "same ids"


@pytest.mark.parametrize("write", WRITES)
def test_a_write_under_a_hold_takes_no_more_requests(world, write):
    def cost(archive, held):
        hold = hold_all(archive)
        write(archive, NOISE)
        if held:
            hold()
        archive.close()
        before = archive.stats().requests
        for n in range(3):
            write(archive, f"{NOISE}{n}")
        archive.close()
        return archive.stats().requests - before

    assert cost(world.archive.scope("held"), True) <= cost(world.archive.scope("free"), False)


def edit_everything(archive):
    hold = hold_all(archive)
    for write in WRITES:
        write(archive, SECRET + NOISE)
    hold()
    for write in WRITES:
        write(archive, "new")


def test_a_fork_inherits_nothing_that_is_kept(world):
    edit_everything(archive := world.archive)
    archive.conversations.fork("c", "c2")
    archive.checkpoints.fork("t", "t2")
    assert archive.retention.kept("conversation", "c2") == []
    assert archive.retention.kept("thread", "t2") == []
    for kind, id in RECORDS.items():
        archive.retention.release(kind, id)
    archive.gc(min_age="0s")
    assert world.holding(SECRET) == []


def test_a_release_keeps_the_records_age(world):
    edit_everything(archive := world.archive)
    before = archive.conversations.get("c"), archive.checkpoints.thread("t")
    world.wait(days=1)
    archive.retention.release("conversation", "c")
    archive.retention.release("thread", "t")
    assert (archive.conversations.get("c"), archive.checkpoints.thread("t")) == before


def test_a_copy_carries_what_is_kept_and_then_the_release(world, tmp_path):
    def texts(archive):
        return [(kept, text_of(archive, kind, kept)) for kind, kept in everything_kept(archive)]

    archive, backup = world.archive, s3store.open(str(tmp_path))
    with eager_compaction():
        edit_everything(archive)
        assert archive.copy(backup).ok
        artifact(archive, "newer")
        assert archive.copy(backup).ok
    assert texts(backup) == texts(archive)
    assert len(texts(backup)) == len(WRITES) + 1
    archive.retention.release("store", "s")
    assert archive.copy(backup).ok
    assert backup.retention.kept("store", "s") == []


def test_a_copy_replaces_nothing_under_the_destinations_own_hold(world, tmp_path):
    archive, backup = world.archive, s3store.open(str(tmp_path))
    item(archive, SECRET)
    archive.copy(backup)
    backup.retention.hold("store", "s")
    item(archive, "new")
    [failure] = archive.copy(backup).failures
    assert "on hold" in failure.reason
    assert store(backup)["k"] == SECRET


def test_check_finds_a_damaged_kept_blob(world):
    artifact(archive := world.archive, SECRET)
    [key] = stored.keys(archive, "objects/")
    archive.retention.hold("conversation", "c")
    artifact(archive, "new")
    stored.zero(archive, key)
    assert [failure.key for failure in archive.check(read_data=True).failures] == [key]


def test_export_has_what_is_kept(world, tmp_path):
    def table(name):
        return [*map(json.loads, (tmp_path / name / "part-00000.jsonl").read_text().splitlines())]

    edit_everything(world.archive)
    assert world.archive.export(tmp_path).ok
    rows = {(row["kind"], row["section"]): row for row in table("kept")}
    assert rows.keys() == {*WRITES.values()}
    assert json.loads(rows["store", "items"]["value"]) == SECRET + NOISE
    [part] = table("kept_output_parts")
    assert (part["id"], part["text"]) == (rows["conversation", "outputs"]["id"], SECRET + NOISE)


@pytest.mark.parametrize(("history", "whole"), [(False, 10), (True, 30)])
def test_export_has_the_last_versions_of_a_large_value(world, tmp_path, history, whole):
    values = store(world.archive)
    values["small"] = -1
    world.archive.retention.hold("store", "s")
    for n in range(31):
        values["large"], values["small"] = [NOISE, *range(n)], n
    assert world.archive.export(tmp_path, history=history).ok
    rows = [*map(json.loads, (tmp_path / "kept/part-00000.jsonl").read_text().splitlines())]
    large, small = (
        [row["value"] and json.loads(row["value"]) for row in rows if row["key"] == key]
        for key in ("large", "small")
    )
    assert large == [[NOISE, *range(n)] if n >= 30 - whole else None for n in range(30)]
    assert small == [*range(-1, 30)]


async def test_with_await_and_into_a_file(world, tmp_path):
    edit_everything(world.archive)
    retention, path = world.archive.aio.retention, tmp_path / "file"
    kept = {item.section: item for item in await retention.kept("conversation", "c")}
    for section in ("artifacts", "outputs"):
        assert (
            await retention.kept_file("conversation", "c", kept[section].id, path) == kept[section]
        )
        assert path.read_text() == SECRET + NOISE
    with pytest.raises(s3store.InvalidValueError, match="no bytes"):
        await retention.kept_bytes("conversation", "c", kept["messages"].id)
    with pytest.raises(s3store.NotFoundError, match="keeps nothing"):
        await retention.kept_bytes("conversation", "c", "nothing")
    with pytest.raises(s3store.NotFoundError):
        await retention.kept("conversation", "nobody")


@pytest.mark.parametrize("still_there", [False, True])
def test_deleting_a_message_by_id_reaches_what_a_rewind_took_out(world, noise, still_there):
    chats = world.archive.conversations
    for text in ("card 4111", "card 4111 again"):
        chats.extend("c", [s3store.NewMessage(text, id="m1"), noise(200_000)])
        chats.rewind("c", [s3store.NewMessage("card 4111, live", id="m1")] * still_there)
    assert chats.pop("c", "m1").data == "card 4111" + (", live" if still_there else " again")
    assert (world.holding("card 4111"), len(chats.dropped("c"))) == ([], 2)
    with pytest.raises(s3store.NotFoundError):
        chats.pop("c", "m1")


def test_a_hold_keeps_a_dropped_message_that_is_deleted_until_its_release(world):
    chats = world.archive.conversations
    chats.append("c", "card 4111", id="m1"), chats.rewind("c", [])
    world.archive.retention.hold("conversation", "c")
    chats.pop("c", "m1")
    [item] = world.archive.retention.kept("conversation", "c")
    assert (item.reason, item.value["data"], chats.dropped("c")) == ("hold", "card 4111", [])
    world.archive.retention.release("conversation", "c")
    assert world.holding("4111") == []


def test_it_reaches_a_message_that_format_1_dropped(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path, dirs_exist_ok=True)
    chats = s3store.open(tmp_path).conversations
    first, *rest = chats.dropped("rewound")
    chats.pop("rewound", first.id)
    assert chats.dropped("rewound") == [message for message in rest if message.id != first.id]
