from datetime import UTC, datetime, timedelta

import pytest

import s3store
from s3store import ConflictError, InvalidValueError, ModelCall, NotFoundError, Run, ToolCall
from tests.support.prose import prose
from tests.support.stored import keys, zero


def ids(runs):
    return [run.id for run in runs]


def test_save_update_and_history(archive, options):
    runs = archive.runs
    saves = [runs.save(Run(id="r", plan_id="p", state="IN_PROGRESS", data={"log": []}))]
    for n in range(12):
        log = [*saves[-1].data["log"], prose(n, 20_000)][-5:]
        saves.append(runs.save(saves[-1].model_copy(update={"data": {"log": log}})))
    saves.append(runs.update("r", state="failed", error="timed out"))
    assert (saves[-1].state, saves[-1].plan_id, saves[-1].data) == ("FAILED", "p", saves[-2].data)
    assert [run.version for run in saves] == [*range(1, 15)]
    cold = s3store.open(**options).runs
    assert cold.get("r") == saves[-1]
    assert [cold.get("r", version=run.version) for run in saves] == saves
    assert list(cold.history("r")) == saves
    with pytest.raises(NotFoundError):
        cold.get("r", version=15)


def test_a_stale_save_is_refused(archive):
    runs = archive.runs
    run = runs.save(Run(id="r"))
    runs.add_tool_call("r", ToolCall(tool_name="search"))
    latest = runs.save(run)
    for stale in run, Run(id="r"):
        with pytest.raises(ConflictError):
            runs.save(stale)
    with pytest.raises(ConflictError):
        runs.update("r", error="x", if_version=run.version)
    runs.delete("r")
    assert keys(archive, "marks/") == []
    with pytest.raises(ConflictError):
        runs.save(latest)
    with pytest.raises(NotFoundError):
        runs.update("r", error="x")
    again = runs.save(Run(id="r"))
    assert again.version > latest.version
    assert (list(runs.history("r")), runs.tool_calls("r")) == ([again], [])


def test_listing_by_state_and_time(archive):
    runs = archive.runs
    saved = [runs.save(Run(id=f"run{n}", state="IN_PROGRESS")) for n in range(11)]
    for n in 1, 10, 4, 7:
        runs.update(f"run{n}", state="FAILED")
    runs.update("run7", state="IN_PROGRESS")
    runs.update("run7", state="FAILED")
    page = runs.list(state="Failed", limit=3)
    rest = runs.list(state="FAILED", limit=3, cursor=page.cursor)
    assert (ids(page), ids(rest), rest.cursor) == (["run10", "run7", "run4"], ["run1"], None)
    assert ids(runs.list(since=saved[8].created_at)) == ["run10", "run9", "run8"]
    assert len(runs.list(state="in progress", since="1 hour")) == 7
    assert ids(runs.iter(since=timedelta(hours=1))) == ids(saved[::-1])
    runs.delete("run1")
    assert ids(runs.iter(state="FAILED")) == ["run10", "run7", "run4"]


def test_since_its_own_creation_includes_a_run(monkeypatch):
    archive = s3store.open("memory://")
    for n in range(50):  # Fractions of a microsecond, where two ways of rounding can differ.
        now = 1_800_000_000 + n + n * 0.23e-6
        monkeypatch.setattr(archive._engine.client.bucket, "now", lambda now=now: now)
        run = archive.runs.save(Run(id=n))
        assert archive.runs.list(since=run.created_at).items == [run]


def test_a_marker_counts_only_while_its_head_agrees(archive):
    archive.runs.save(Run(id="r", state="IN_PROGRESS"))
    [marker] = keys(archive, "marks/runs/in_progress/")
    archive.runs.update("r", state="COMPLETE")
    archive.close()
    for stray in marker, marker.replace("in_progress", "complete")[:-16] + "0" * 16:
        archive._engine.client.put(stray, b"")
    assert ids(archive.runs.list(state="IN_PROGRESS")) == []
    assert ids(archive.runs.list(state="COMPLETE")) == ["r"]


def test_one_damaged_run_hides_no_other(archive, options):
    for id in "abc":
        archive.runs.save(Run(id=id))
    zero(archive, "heads/runs/b")
    damaged = []
    assert ids(s3store.open(**options).runs.iter(on_damage=damaged.append)) == ["c", "a"]
    assert [damage.key for damage in damaged] == ["heads/runs/b"]


def test_tool_calls(archive, options):
    runs, started = archive.runs, datetime(2027, 1, 1, tzinfo=UTC)
    with pytest.raises(NotFoundError):
        runs.add_tool_call("r", ToolCall(tool_name="early"))
    runs.save(Run(id="r"), tool_calls=[ToolCall(tool_name="a", id="1", status="RUNNING")])
    failed = runs.add_tool_call("r", ToolCall(tool_name="b", input={"q": b"x"}, error="no"))
    call = ToolCall(tool_name="a", id="1", started_at=started, duration=timedelta(seconds=2))
    runs.add_tool_call("r", call)
    assert s3store.open(**options).runs.tool_calls("r") == [call, failed]
    assert (call.duration, call.status, failed.status) == (2.0, "SUCCESS", "FAILED")
    assert runs.tool_calls("r", last=1) == [failed]


def test_a_history_longer_than_one_read():
    runs = s3store.open("memory://").runs
    runs.save(Run(id="r", data={"n": 0, "text": prose(0, 9000)}))
    for n in range(1, 1001):
        runs.update("r", data={"n": n, "text": prose(0, 9000)})
    assert [run.data["n"] for run in runs.history("r")] == [*range(1001)]


def test_bad_input_is_refused_before_any_request():
    archive = s3store.open("memory://")
    runs = archive.runs
    for call, cause in [
        (lambda: runs.save(Run(id="r").model_copy(update={"state": "DONE"})), "COMPLETE"),
        (lambda: runs.save({"id": "r", "colour": 1}), "colour"),
        (lambda: runs.update("r", version=3), "version"),
        (lambda: runs.update("r", data={"x": [object()]}), r"data\['x'\]\[0\]"),
        (lambda: runs.list(state="done"), "COMPLETE"),
        (lambda: runs.list(cursor="../x"), "cursor"),
        (lambda: runs.list(limit=0), "limit"),
    ]:
        with pytest.raises(InvalidValueError, match=cause):
            call()
    assert archive.stats().requests == 0


def test_upsert_creates_a_run_and_adds_a_version_only_for_a_change(archive):
    runs, call = archive.runs, s3store.ToolCall(tool_name="weigh")
    made = runs.upsert("r", data={"n": 1}, tool_calls=[call])
    assert (made.version, made.state, made) == (1, "NOT_STARTED", runs.get("r"))
    assert runs.upsert("r", data={"n": 1}, tool_calls=[call]) == made
    changed = runs.upsert("r", lambda run: {"data": {"n": True}, "tool_calls": [call]}, error="e")
    assert (changed.version, changed.data["n"] is True, changed.error) == (2, True, "e")
    assert len(runs.tool_calls("r")) == 3


def test_upsert_edits_the_stored_run_and_not_a_cached_one(options):
    clients = [s3store.open(**options).runs for _ in range(2)]
    for runs in clients * 2:
        runs.upsert("r", lambda run: {"data": {"n": run.data.get("n", 0) + 1}})
    clients[0].upsert("r", data={"n": 3})  # What that client last saw.
    assert [run.data["n"] for run in clients[1].history("r")] == [1, 2, 3, 4, 3]


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda run: run.data["absent"], KeyError),
        (lambda run: None, s3store.InvalidValueError),
        (lambda run: {"version": 3}, s3store.InvalidValueError),
        ({"state": "FAILED"}, s3store.InvalidValueError),
    ],
)
def test_a_bad_edit_writes_nothing(tmp_path, edit, error):
    with pytest.raises(error):
        s3store.open(tmp_path).runs.upsert("r", edit)
    assert not s3store.open(tmp_path).runs.list()


def test_pages_of_saves_are_newest_first_and_keep_their_place():
    runs = s3store.open("memory://").runs
    for step in range(5):
        runs.upsert("r", data=step)
    first = runs.page("r", limit=2)
    runs.update("r", data=5)
    rest = runs.page("r", limit=3, cursor=first.cursor)
    assert [*first, *rest] == [*runs.history("r")][4::-1] and rest.cursor is None
    runs.delete("r")
    again = runs.upsert("r", data="again")
    assert runs.page("r").items == [again] and not runs.page("r", cursor=first.cursor)


def test_a_run_totals_its_model_calls_and_counts_a_replaced_one_once():
    runs = s3store.open("memory://").runs
    first = ModelCall(id="a", model="m", input_tokens=100, cached_tokens=60, output_tokens=7)
    run = runs.save(Run(id="r"), model_calls=[first, first, ModelCall(error="timed out")])
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (100, 60, 7)
    bulky = [ModelCall(output_tokens=1, metadata={"x": "x" * 1000})] * 200  # These seal the first.
    runs.update("r", model_calls=bulky)
    again = ModelCall(id="a", input_tokens=30, output_tokens=9, reasoning_tokens=5)
    assert runs.add_model_call("r", again) == again == runs.model_calls("r")[0]
    runs.upsert("child", parent_id="r", model_calls=[first])
    run = runs.upsert("r", lambda run: {"model_calls": [ModelCall(input_tokens=1)]})
    assert run == runs.get("r") and run.version == 2
    assert (run.input_tokens, run.output_tokens) == (31, 209)
    assert (run.cached_tokens, run.reasoning_tokens) == (0, 5)
    assert [call.input_tokens for call in runs.model_calls("r", last=2)] == [None, 1]
    with pytest.raises(InvalidValueError, match="input_tokens"):
        runs.add_model_call("r", first.model_copy(update={"input_tokens": -1}))
    with pytest.raises(InvalidValueError, match="ModelCall"):
        runs.update("r", model_calls=[ToolCall(tool_name="t")])


def test_optional_fields_are_set_and_cleared():
    runs = s3store.open("memory://").runs
    fields = {"name": "n", "input": (1,), "output": False, "duration": 2.0}
    assert runs.upsert("r", input=None) == runs.upsert("r", output=None)
    assert dict(runs.upsert("r", **fields)).items() >= fields.items()
    run = runs.update("r", name=None, input=None)
    assert (run.name, run.input, run.output) == (None, None, False)


def test_details_have_a_run_with_all_that_belongs_to_it():
    runs = s3store.open("memory://").runs
    calls = [ToolCall(tool_name=name) for name in "ab"]
    runs.upsert("r", data=1, tool_calls=calls, model_calls=[s3store.ModelCall(model="m")])
    runs.update("r", data=2)
    runs.set_value("r", "draft", "text")
    whole = runs.get("r"), runs.tool_calls("r"), runs.model_calls("r"), ["draft"], []
    assert runs.details("r") == s3store.RunDetails(*whole, runs.get("r").created_at)
    part = runs.details("r", version=1, last=1)
    assert (part.run.data, [call.tool_name for call in part.tool_calls]) == (1, ["b"])
    with pytest.raises(s3store.NotFoundError):
        runs.details("absent")
