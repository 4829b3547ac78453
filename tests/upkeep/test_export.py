import json
from datetime import UTC, datetime

import pytest

import s3store
from s3store.upkeep import export


def rows(folder, table):
    files = sorted((folder / table).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def test_duckdb_queries_it_in_place(world, fill, tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    monkeypatch.setattr(export, "FILE_BYTES", 1000)
    fill(world.archive)
    fill(world.archive.scope("ann@example.com"))
    odd = [float("nan"), b"\xff", "\ud83d\0\r\n", {1: datetime(2026, 1, 1)}, {"role": {"a": 1}}]
    world.archive.conversations.extend("odd", odd)
    report = world.open(read_only=True).export(tmp_path)
    assert len([*(tmp_path / "messages").iterdir()]) > 1

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for table, count in report.counts.items():
        database.read_json(f"{tmp_path}/{table}/*.jsonl").create_view(table)
        assert database.sql(f"select count(*) from {table}").fetchall() == [(count,)]
    assert len(report.counts) == 11
    assert database.sql(
        """select r.scope, r.state, t.tool_name, count(*) from runs r
        join tool_calls t on t.run_id = r.id and t.scope = r.scope
        join messages m on m.conversation_id = r.conversation_id and m.scope = r.scope
        where (m.data->>'role') = 'user' and m.created_at > timestamp '2020-01-01'
        group by all order by all"""
    ).fetchall() == [(scope, "COMPLETE", "search", 100) for scope in ([], ["ann@example.com"])]
    assert database.sql("select max((state->>'n')::int) from checkpoints").fetchall() == [(2,)]


def test_what_lies_beside_a_record_is_exported(tmp_path):
    archive = s3store.open("memory://")
    archive.checkpoints.save("t", "a", {}, logs={"chat": s3store.LogWrite(0, ["hi"])})
    archive.runs.save(s3store.Run(id="r"))
    archive.runs.set_value("r", "memory", [1])
    archive.conversations.append("c", "taken out")
    archive.conversations.rewind("c", [])
    archive.export(tmp_path)
    assert [row["data"] for row in rows(tmp_path, "checkpoint_logs")] == ['"hi"']
    assert [row["value"] for row in rows(tmp_path, "run_values")] == ["[1]"]
    assert [row["data"] for row in rows(tmp_path, "dropped_messages")] == ['"taken out"']


def test_long_records_come_whole_and_in_order(archive, tmp_path):
    archive.conversations.extend("c", range(1201))
    text = "ä€😀\n" * 70_000
    archive.outputs.save("Long One", text)
    archive.outputs.save("empty", "", conversation_id="c")
    folder = tmp_path / "out"
    assert archive.export(folder).ok
    messages = rows(folder, "messages")
    assert [(m["position"], m["data"]) for m in messages] == [(n, str(n)) for n in range(1201)]
    created = datetime.fromisoformat(messages[0]["created_at"])
    assert created == archive.conversations.messages("c")[0].created_at.astimezone(UTC)
    parts = rows(folder, "output_parts")
    assert "".join(part["text"] for part in parts if part["id"] == "Long One") == text
    assert (parts[0]["conversation_id"], parts[0]["text"]) == ("c", "")


def test_a_damaged_record_gives_no_rows_and_the_rest_do(world, fill, tmp_path):
    fill(world.archive)
    key = world.damage("/output.")
    report = world.open().export(tmp_path)
    assert [failure.key for failure in report.failures] == [key]
    assert (rows(tmp_path, "messages"), len(rows(tmp_path, "runs"))) == ([], 1)


def test_a_record_that_changes_under_it_is_written_once(world, fill, tmp_path):
    fill(world.archive)

    def write():
        world.archive.conversations.replace("c", ["new"])
        world.archive.close()

    report = world.racing("read", "/messages~", write).export(tmp_path)
    assert (report.counts["conversations"], report.counts["messages"]) == (1, 1)


def test_an_interrupted_export_shows_no_file(world, fill, tmp_path):
    def kill():
        raise world.Killed

    fill(world.archive)
    with pytest.raises(world.Killed):
        world.racing("read", "outputs/", kill).export(tmp_path)
    assert [*tmp_path.glob("*/*.jsonl")] == []


def test_only_a_new_or_empty_local_folder_will_do(world, fill, tmp_path):
    fill(world.archive)
    (tmp_path / "mine").write_text("kept")
    for place in (tmp_path, tmp_path / "mine", "s3://bucket/out", ""):
        with pytest.raises(s3store.InvalidValueError, match="folder"):
            world.archive.export(place)


@pytest.mark.parametrize(
    ("started", "exported"),
    [
        ("0001-01-01T00:00+05:00", "0001-01-01T00:00:00.000000Z"),
        ("0001-01-01T06:00+05:00", "0001-01-01T01:00:00.000000Z"),
        ("9999-12-31T23:00-05:00", "9999-12-31T23:59:59.999999Z"),
    ],
)
def test_a_time_at_an_end_of_the_calendar(world, tmp_path, started, exported):
    call = s3store.ToolCall(tool_name="t", started_at=datetime.fromisoformat(started))
    world.archive.runs.save(s3store.Run(id="r"), tool_calls=[call])
    assert world.archive.export(tmp_path).ok
    assert [row["started_at"] for row in rows(tmp_path, "tool_calls")] == [exported]


def test_a_conversations_own_store(world, tmp_path):
    world.archive.conversations.store("c")["key"] = [1]
    world.archive.export(tmp_path)
    row = {"scope": [], "conversation_id": "c", "key": "key", "value": "[1]"}
    assert rows(tmp_path, "conversation_items") == [row]


def test_a_growing_thread_is_written_once_unless_its_history_is_asked_for(world, tmp_path):
    checkpoints, said = world.archive.checkpoints, []
    for step in range(100):
        said = [*said, f"{step} " * 200]
        checkpoints.save("t", step, {"said": said}, metadata={"step": step})
        checkpoints.save("t", step, {"said": said}, namespace=f"tool:{step}")
    short = world.archive.export(tmp_path / "short")
    whole = world.archive.export(tmp_path / "whole", history=True)
    assert short.bytes < 3 * len("".join(said)) < whole.bytes / 20
    some, every = rows(tmp_path / "short", "checkpoints"), rows(tmp_path / "whole", "checkpoints")
    left_out = {"state": None, "writes": None, "attempts": None}
    assert some == [row if n == 1 else row | left_out for n, row in enumerate(every)]
    assert json.loads(some[1]["state"]) == {"said": said}
