import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import s3store
from s3store import ConflictError, InvalidNameError, InvalidValueError, NotFoundError, TooLargeError
from s3store.archive import uncached
from s3store.buckets.client import Client
from s3store.collections.checkpoints import LogTakenError, LogWrite, ancestry
from s3store.journal import compaction
from tests.support.buckets import in_forks
from tests.support.prose import prose


@pytest.fixture
def checkpoints(archive):
    return archive.checkpoints


@pytest.fixture
def memory():
    return s3store.open(f"memory://{uuid4().hex}")


def cold(archive):
    return s3store.open(archive.url).checkpoints


def ids(found):
    return [checkpoint.id for checkpoint in found]


def chain(checkpoints, count, size=10, **options):
    for n in range(count):
        state = {"messages": [prose(i, size) for i in range(n + 1)]}
        checkpoints.save("t", n, state, parent=n - 1 if n else None, **options)


def stored_bytes(archive):
    archive.close()
    client = archive._engine.client
    return sum(entry.size for entry in client.objects(""))


def test_a_thread_is_a_tree_whose_latest_is_the_last_saved(checkpoints, options):
    checkpoints.save("t", "z", {"n": 1}, metadata={"step": 0})
    checkpoints.save("t", "b", {"n": 2}, parent="z")
    saved = checkpoints.save("t", "a", {"n": 3}, parent="z")
    checkpoints.save("t", "a", None, namespace="sub")

    other = s3store.open(**options).checkpoints
    assert other.get("t") == saved
    assert (saved.id, saved.state, saved.parent) == ("a", {"n": 3}, "z")
    assert other.get("t", "z").metadata == {"step": 0}
    assert other.get("t", namespace="sub").state is None
    assert ids(other.history("t")) == ["a", "b", "z"]
    assert ids(other.history("t", before="a", limit=1)) == ["b"]
    assert ids(other.history("t", limit=0)) == []
    assert [c.namespace for c in other.history("t", namespace=None)] == ["sub", "", "", ""]
    assert ids(other.lineage("t")) == ["a", "z"]
    assert [(t.id, t.checkpoint_count) for t in other.list()] == [("t", 4)]


def test_what_is_absent_is_not_found(checkpoints):
    checkpoints.save("t", "a", 1)
    for attempt in [
        lambda: checkpoints.get("none"),
        lambda: checkpoints.get("t", "b"),
        lambda: checkpoints.get("t", namespace="sub"),
        lambda: checkpoints.save("t", "c", 1, parent="b"),
        lambda: checkpoints.add_writes("t", "b", {"k": 1}),
        lambda: list(checkpoints.history("none")),
        lambda: list(checkpoints.history("t", before="b")),
        lambda: list(checkpoints.lineage("t", "b")),
        lambda: checkpoints.log("t", "none"),
        lambda: checkpoints.fork("none", "u"),
        lambda: checkpoints.fork("t", "u", at="b"),
        lambda: checkpoints.prune("none", keep_last=1),
        lambda: checkpoints.delete("none"),
    ]:
        with pytest.raises(NotFoundError):
            attempt()
    assert checkpoints.save("t", "c", 1, parent="b", check_parent=False).parent == "b"
    assert ids(checkpoints.lineage("t")) == ["c"]


def test_odd_values_come_back_equal_everywhere(checkpoints, options):
    odd = {
        "numbers": [math.inf, 2**64 + 1, -0.0, 1.0, True],
        "text": ["\ud83d", "\0", "\r\n", "\t"],
        "other": [b"\xff\xfe", b"abc", datetime(2024, 1, 2, tzinfo=UTC), ("$tuple",), ["$set"]],
        "keys": {1: "a", "1": "b"},
    }
    writes = {1: odd, "1": 2, ("a\tb", "\ud83d"): None}
    place = {"namespace": "\ud83d\t/"}
    checkpoints.save("../x", "a\t1", {"nan": math.nan}, **place)
    logs = {"l\t1": LogWrite(0, [odd])}
    checkpoints.save("../x", "Ärger", odd, parent="a\t1", metadata=odd, logs=logs, **place)
    checkpoints.add_writes("../x", "Ärger", writes, **place)

    other = s3store.open(**options).checkpoints
    found = other.get("../x", **place)
    assert repr((found.state, found.metadata, found.writes)) == repr((odd, odd, writes))
    assert repr(other.log("../x", "l\t1", **place)) == repr([odd])
    assert math.isnan(other.get("../x", "a\t1", **place).state["nan"])


def test_bad_input_is_refused_before_any_request():
    archive = s3store.open("memory://", record_max_bytes=1000)
    checkpoints, cycle, deep = archive.checkpoints, [], []
    cycle.append(cycle)
    for _ in range(300):
        deep = [deep]
    for error, match, attempt in [
        (InvalidValueError, r"state\['a'\]\[0\]", lambda: checkpoints.save("t", 1, {"a": cycle})),
        (InvalidValueError, "nested", lambda: checkpoints.save("t", 1, deep)),
        (InvalidValueError, "metadata", lambda: checkpoints.save("t", 1, 0, metadata={"a": int})),
        (InvalidValueError, r"writes\['a'\]", lambda: checkpoints.add_writes("t", 1, {"a": int})),
        (InvalidValueError, "mapping", lambda: checkpoints.add_writes("t", 1, [1])),
        (InvalidValueError, "namespace", lambda: checkpoints.history("t", namespace=1)),
        (InvalidValueError, "limit", lambda: checkpoints.history("t", limit=-1)),
        (InvalidValueError, "keep_last", lambda: checkpoints.prune("t", keep_last=0)),
        (InvalidNameError, "checkpoint id", lambda: checkpoints.save("t", "", 0)),
        (TooLargeError, "1,000", lambda: checkpoints.save("t", 1, "x" * 1001)),
        (
            TooLargeError,
            "1,000",
            lambda: checkpoints.add_writes("t", 1, dict.fromkeys("ab", "x" * 600)),
        ),
    ]:
        with pytest.raises(error, match=match):
            attempt()
    assert archive.stats().requests == 0


def test_no_value_is_shared_with_the_cache(memory):
    state = {"items": [1]}
    saved = memory.checkpoints.save("t", "a", state, metadata=state)
    for shared in (state, saved.state, saved.metadata, memory.checkpoints.get("t").state):
        shared["items"].append(2)
    found = memory.checkpoints.get("t")
    assert found.state == found.metadata == {"items": [1]}


@pytest.mark.parametrize("step", [0, -3600])
def test_the_later_save_is_the_latest_whatever_the_clock_says(checkpoints, monkeypatch, step):
    now = [2e9]
    monkeypatch.setattr(Client, "now", lambda _: now[0])
    for id in "cba":
        checkpoints.save("t", id, id)
        now[0] += step
    assert checkpoints.get("t").state == "a"
    assert ids(checkpoints.history("t")) == ["a", "b", "c"]


def test_a_conditional_save_lands_only_on_that_latest(checkpoints, options):
    first = checkpoints.save("t", "a", 1, if_latest="", if_revision="")
    s3store.open(**options).checkpoints.save("t", "a", 2, if_revision=first.revision)
    for stale in [{"if_latest": ""}, {"if_latest": "b"}, {"if_revision": first.revision}]:
        with pytest.raises(ConflictError, match="now 'a'"):
            checkpoints.save("t", "b", 3, **stale)
    checkpoints.save("t", "b", 4, if_latest="a")
    assert [c.state for c in checkpoints.history("t")] == [4, 2]


def test_processes_that_extend_the_latest_make_one_line(shared_options):
    def work(number):
        checkpoints, done = s3store.open(**shared_options).checkpoints, 0
        while done < 8:
            latest = checkpoints.get("t")
            try:
                id = f"{number}-{done}"
                checkpoints.save(
                    "t", id, [*latest.state, id], parent=latest.id, if_latest=latest.id
                )
                done += 1
            except ConflictError:
                pass

    checkpoints = s3store.open(**shared_options).checkpoints
    checkpoints.save("t", "root", [])
    assert in_forks(3, work) == [0, 0, 0]
    assert len(set(checkpoints.get("t").state)) == 24
    assert ids(checkpoints.lineage("t")) == [*checkpoints.get("t").state[::-1], "root"]


def test_writes_merge_by_key(checkpoints, options):
    checkpoints.add_writes("t", "a", {"x": 1, "y": 1}, early=True)
    checkpoints.add_writes("t", "a1", {"x": "other"}, early=True)
    assert checkpoints.save("t", "a", 0).writes == {"x": 1, "y": 1}
    assert checkpoints.add_writes("t", "a", {"x": 2, "y": 1, "z": 2}, overwrite=False) == ["x"]
    assert checkpoints.add_writes("t", "a", {"y": 3, "z": 3}, overwrite=["z"]) == ["y"]
    checkpoints.save("t", "b", 0)
    with pytest.raises(ConflictError):
        checkpoints.add_writes("t", "a", {"x": 9}, late=False)
    checkpoints.add_writes("t", "a", {"x": 4})
    found = s3store.open(**options).checkpoints.get("t", "a")
    assert list(found.writes.items()) == [("x", 4), ("y", 1), ("z", 3)]


def test_lingering_writes_share_the_commit_of_the_save(memory):
    memory.checkpoints.save("t", "a", 0)
    before = memory.stats().requests
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(memory.checkpoints.add_writes, "t", "a", {"k": 1}, linger=60)
        while not memory._engine.groups._lines:
            threading.Event().wait(0.001)
        memory.checkpoints.save("t", "b", 1, parent="a")
        pending.result(30)
    assert memory.stats().requests - before == 1
    assert memory.checkpoints.get("t", "a").writes == {"k": 1}


def test_logs_grow_branch_and_refuse_a_second_append(checkpoints):
    checkpoints.save("t", "a", 0, logs={"main": LogWrite(0, ["one", "two"])})
    grow = {"main": LogWrite(2, ["three"])}
    assert checkpoints.save("t", "b", 0, logs=grow).logs == {"main": 3}
    checkpoints.save("t", "b", 0, logs=grow)
    for id, entries in [("c", ["three"]), ("b", ["other"])]:
        with pytest.raises(LogTakenError):
            checkpoints.save("t", id, 0, logs={"main": LogWrite(2, entries)})
    for gap in [{"main": LogWrite(4, ["x"])}, {"new": LogWrite(1)}, {"n": LogWrite(4, [], "main")}]:
        with pytest.raises(InvalidValueError, match="has no entry"):
            checkpoints.save("t", "c", 0, logs=gap)
    checkpoints.save("t", "c", 0, logs={"side": LogWrite(2, ["3rd"], "main")})
    checkpoints.save("t", "d", 0, logs={"edit": LogWrite(1, ["2nd"], "side")})
    assert checkpoints.log("t", "main") == ["one", "two", "three"]
    assert checkpoints.log("t", "side") == ["one", "two", "3rd"]
    assert checkpoints.log("t", "edit") == ["one", "2nd"]

    checkpoints.prune("t", keep_last=1)
    assert checkpoints.log("t", "edit") == ["one", "2nd"]
    assert checkpoints.log("t", "main") == ["one"]
    with pytest.raises(NotFoundError):
        checkpoints.log("t", "side")


def test_a_fork_is_independent(checkpoints, options):
    chain(checkpoints, 4, framework="mine")
    checkpoints.add_writes("t", 1, {"k": 1})
    checkpoints.save("t", 0, "saved again")
    assert checkpoints.fork("t", "all").checkpoint_count == 4
    assert checkpoints.fork("t", "part", at=1).framework == "mine"
    with pytest.raises(ConflictError):
        checkpoints.fork("t", "all")
    checkpoints.delete("t")

    other = s3store.open(**options).checkpoints
    assert ids(other.history("all")) == ["0", "3", "2", "1"]
    assert ids(other.lineage("all", 3)) == ["3", "2", "1", "0"]
    assert other.prune("part", keep_last=1) == 1
    tip = other.get("part")
    assert (tip.id, tip.writes, len(tip.state["messages"])) == ("1", {"k": 1}, 2)


def test_prune_and_remove_respect_what_a_checkpoint_needs(checkpoints, options):
    for n in range(6):
        checkpoints.save("t", n, [n], parent=n - 1 if n else None, needs_parent=n in (4, 5))
        checkpoints.add_writes("t", n, {"k": n})
    checkpoints.save("t", "s", 0, namespace="sub")
    assert checkpoints.prune("t", keep_last=1) == 3
    with pytest.raises(ConflictError, match="without its parent '3'"):
        checkpoints.remove("t", [3])
    assert checkpoints.remove("t", [5, "s", "absent"]) == 1
    assert checkpoints.remove("t", ["s"], namespace=None) == 1

    other = s3store.open(**options).checkpoints
    assert other.get("t").id == "4"
    assert [(c.state, c.writes) for c in other.history("t", namespace=None)] == [
        ([4], {"k": 4}),
        ([3], {"k": 3}),
    ]
    assert other.save("t", 0, "anew").writes == {}


def test_deleting_a_thread_spares_its_neighbour(checkpoints):
    for thread in ("run1", "run10"):
        checkpoints.save(thread, "a", thread)
    checkpoints.delete("run1")
    assert [thread.id for thread in checkpoints.list()] == ["run10"]
    checkpoints.save("run1", "b", 0, if_latest="")
    assert ids(checkpoints.history("run1")) == ["b"]


NAMES = st.sampled_from("abcdefgh")
SPACES = st.sampled_from(["", "sub"])
STEPS = st.one_of(
    st.tuples(st.just("save"), SPACES, NAMES, st.none() | NAMES, st.integers(0, 6)),
    st.tuples(st.just("save"), SPACES, NAMES, st.none() | NAMES, st.integers(3, 6)),
    st.tuples(st.just("write"), SPACES, NAMES, st.integers(0, 2), st.booleans()),
    st.tuples(st.just("remove"), SPACES, NAMES),
    st.tuples(st.just("prune"), st.integers(2, 4)),
)


@settings(max_examples=40)
@given(st.lists(STEPS, min_size=15, max_size=50))
def test_a_thread_matches_a_plain_model(steps):
    archive = s3store.open(f"memory://{uuid4().hex}")
    checkpoints, model = archive.checkpoints, {("", "root"): (0, None, {})}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compaction, "INLINE_WEIGHT", 2000)
        patch.setattr("s3store.collections.checkpoints.pruning._REPLACED_LEAST", 1)
        patch.setattr("s3store.collections.checkpoints.reading._READ_BATCH", 3)
        checkpoints.save("t", "root", 0)
        for number, step in enumerate(steps):
            match step:
                case "save", space, id, parent, size:
                    state = {"n": number, "items": [prose(i, 200) for i in range(size)]}
                    place = {"namespace": space, "parent": parent, "check_parent": False}
                    checkpoints.save("t", id, state, **place)
                    model[space, id] = (state, parent, model.pop((space, id), [{}] * 3)[2])
                case "write", space, id, key, overwrite if (space, id) in model:
                    writes = model[space, id][2]
                    checkpoints.add_writes(
                        "t", id, {key: number}, namespace=space, overwrite=overwrite
                    )
                    writes[key] = number if overwrite else writes.get(key, number)
                case "remove", space, id:
                    count = checkpoints.remove("t", [id], namespace=space)
                    assert count == (model.pop((space, id), None) is not None)
                case "prune", keep:
                    checkpoints.prune("t", keep_last=keep)
                    for space in ("", "sub"):
                        for key in [key for key in model if key[0] == space][:-keep]:
                            del model[key]
        found = [*cold(archive).history("t", namespace=None)][::-1]
    assert [((c.namespace, c.id), (c.state, c.parent, c.writes)) for c in found] == [*model.items()]
    for (space, id), (state, _, writes) in model.items():
        found = cold(archive).get("t", id, namespace=space)
        assert (found.state, found.writes) == (state, writes)
    for space, id in dict(model.keys()).items():
        assert cold(archive).get("t", namespace=space).id == id


def test_a_save_is_one_request(wire):
    checkpoints = s3store.open(**wire.options).checkpoints
    checkpoints.save("t", "a", {"n": 0})
    with wire.measure(quiet=0) as cost:
        checkpoints.save("t", "b", {"n": 1}, parent="a", if_latest="a")
        checkpoints.add_writes("t", "b", {"k": 1})
        checkpoints.save("t", "a", {"n": 2})
        checkpoints.get("t")
    assert [request.method for request in cost.log] == ["PUT", "PUT", "PUT", "GET"]


@pytest.mark.slow
def test_a_thousand_growing_checkpoints(wire):
    local = s3store.open(f"memory://{uuid4().hex}")
    messages = []
    for n in range(1000):
        messages.append(prose(n))
        local.checkpoints.save("t", n, {"messages": messages}, parent=n - 1 if n else None)
    local.checkpoints.add_writes("t", 999, {"k": 1})
    assert local.stats().requests <= 1.05 * 1000
    assert stored_bytes(local) < 3_000_000
    source, target = local._engine.client, s3store.open(**wire.options)._engine.client
    for entry in source.objects(""):
        target.put(entry.key, source.get(entry.key, limit=2**30).data)

    with wire.measure() as cost:
        latest = s3store.open(**wire.options).checkpoints.get("t")
    assert (latest.state["messages"], latest.writes) == (messages, {"k": 1})
    assert cost.trips == 2

    writer = s3store.open(**wire.options).checkpoints
    writer.save("warm-up", "a", 0)
    with wire.measure() as cost:
        writer.save("t", 1000, {"messages": [*messages, "more"]}, parent=999)
    assert cost.trips == 3
    assert [len(c.state["messages"]) for c in writer.history("t")] == [*range(1001, 0, -1)]


def test_saving_ids_again_reads_no_more_in_a_longer_thread(memory, monkeypatch):
    for n in range(600):
        memory.checkpoints.save("t", n, {"n": n, "text": prose(0)})
    parsed, of = [], ancestry.Outline.of
    monkeypatch.setattr(ancestry.Outline, "of", lambda *args: parsed.append(1) or of(*args))
    before = memory.stats().requests
    for n in range(700):
        memory.checkpoints.save("t", n % 600, {"n": -n, "text": prose(0)})
    assert len(parsed) <= 3 * 700
    assert memory.stats().requests - before <= 1.05 * 700
    assert cold(memory).get("t", 100).state["n"] == -100


def test_one_id_saved_for_ever_takes_bounded_room(memory):
    for n in range(400):
        memory.checkpoints.save("t", "only", {"fixed": prose(0, 5000), "text": prose(n)})
    assert stored_bytes(memory) < 50_000
    assert cold(memory).get("t").state["text"] == prose(399)


def test_no_hint_or_tentative_write_outlives_its_checkpoint(tmp_path):
    checkpoints, writer = s3store.open(tmp_path).checkpoints, s3store.Writer()
    checkpoints.save("t", "1", {}, logs={"secret log": LogWrite(0, ["entry"])})
    checkpoints.save("t", "2", {})
    checkpoints.get("t", writer=writer)
    checkpoints.add_writes("t", "1", {"a": "secret write"}, writer=writer, tentative="label")
    checkpoints.add_writes("t", "2", {"a": "stays"}, writer=writer, tentative="label")
    checkpoints.prune("t", keep_last=1)
    checkpoints.save("t", "3", {}, writer=writer)
    assert checkpoints.get("t", "2").writes == {"a": "stays"}
    assert b"secret" not in zstandard.decompress((tmp_path / "heads/checkpoints/t").read_bytes())


def test_removing_every_other_checkpoint_keeps_storage_linear(memory):
    chain(memory.checkpoints, 100, size=1000)
    assert memory.checkpoints.remove("t", range(0, 100, 2)) == 50
    assert stored_bytes(memory) < 100_000
    found = [c.state["messages"] for c in cold(memory).history("t")]
    assert found == [[prose(i) for i in range(n)] for n in range(100, 0, -2)]


def test_tentative_writes_count_only_with_their_writers_first_firm_write(checkpoints):
    checkpoints.save("t", "a", {})
    mine, theirs = s3store.Writer(), s3store.Writer()
    for writer, word in [(mine, "mine"), (theirs, "theirs")]:
        checkpoints.get("t", writer=writer)
        checkpoints.add_writes("t", "a", {"k": word}, writer=writer, tentative=word)
    options = {"writer": mine, "tentative": "later", "early": True}
    checkpoints.add_writes("t", "b", {1: 2}, namespace="sub", **options)
    checkpoints.add_writes("t", "a", {"k": "again"}, overwrite=False, **options)
    assert checkpoints.get("t").writes == {}
    assert [attempt.label for attempt in next(checkpoints.history("t")).attempts] == [
        "later",
        "theirs",
    ]
    seen = checkpoints.get("t", writer=mine)
    assert (seen.writes, seen.attempts) == (
        {"k": "mine"},
        [("theirs", {("", "a"): {"k": "theirs"}})],
    )
    checkpoints.fork("t", "copy")
    assert checkpoints.get("copy").attempts == []

    assert checkpoints.save("t", "b", {}, namespace="sub", writer=mine).writes == {1: 2}
    checkpoints.add_writes("t", "a", {"firm": True}, **options)
    found = checkpoints.get("t")
    assert (found.writes, found.attempts) == ({"k": "mine", "firm": True}, [])
    with pytest.raises(s3store.StaleError):
        checkpoints.add_writes("t", "a", {"k": "late"}, writer=theirs, tentative="")
    with pytest.raises(s3store.InvalidValueError, match="need a writer"):
        checkpoints.add_writes("t", "a", {"k": 1}, tentative="")


def test_pages_cover_the_history_once_while_it_changes(memory):
    checkpoints, seen, cursor = memory.checkpoints, [], None
    for n in range(7):
        checkpoints.save("t", n // 2, {}, namespace="ab"[n % 2])
    wanted = [(c.namespace, c.id) for c in checkpoints.history("t", namespace=None)]
    for n in range(4):
        page = checkpoints.page("t", namespace=None, limit=2, cursor=cursor)
        seen, cursor = [*seen, *((c.namespace, c.id) for c in page)], page.cursor
        checkpoints.remove("t", page[-1].id, namespace=page[-1].namespace)
        checkpoints.save("t", f"new{n}", {})
    assert (seen, cursor) == (wanted, None)
    with pytest.raises(InvalidValueError, match="not a cursor"):
        checkpoints.page("t", cursor="k2")


def test_backdated_checkpoints_are_filed_by_id_and_later_ones_follow(memory):
    checkpoints = memory.checkpoints
    for id in "dbec":
        checkpoints.save("t", id, id, backdate=True)
    assert checkpoints.get("t").id == "e"
    checkpoints.save("t", "a", "a")
    assert [c.id for c in checkpoints.history("t")] == [*"aedcb"]
    assert [c.id for c in checkpoints.history("t", by_id=True, before="d")] == [*"cba"]
    second = checkpoints.page("t", cursor=checkpoints.page("t", limit=3).cursor)
    assert [c.id for c in second] == [*"cb"]
    checkpoints.prune("t", keep_last=3)
    assert [c.id for c in checkpoints.history("t")] == [*"aed"]
    with pytest.raises(TypeError, match="backdated"):
        checkpoints.save("t", "f", {}, backdated=True)


@pytest.mark.parametrize("tentative", [None, "label"])
@pytest.mark.parametrize("loses_lender", ["prune", "fork", "replace"])
def test_a_write_outlives_the_state_that_it_borrowed_from(memory, tentative, loses_lender):
    checkpoints, writer = memory.checkpoints, s3store.Writer()
    chat, thread = [prose(n) for n in range(10)], "t"
    checkpoints.save("t", "lender", {"chat": chat})
    checkpoints.save("t", "owner", {})
    checkpoints.get("t", writer=writer)
    checkpoints.add_writes("t", "owner", {"k": [*chat, 1]}, writer=writer, tentative=tentative)
    if loses_lender == "prune":
        checkpoints.prune("t", keep_last=1)
    checkpoints.add_writes("t", "owner", {"j": 1}, writer=writer)
    if loses_lender == "replace":
        checkpoints.save("t", "lender", {})
    if loses_lender != "prune":
        thread = checkpoints.fork("t", "copy", at="owner" if loses_lender == "fork" else None).id
    cold = s3store.open(memory.url).checkpoints
    assert cold.get(thread, "owner").writes == {"k": [*chat, 1], "j": 1}
    assert cold.add_writes(thread, "owner", {"k": [*chat, 1]}, overwrite=False) == []


def test_a_hold_keeps_the_whole_of_a_write_that_borrowed(memory):
    chat = [prose(n) for n in range(10)]
    memory.checkpoints.save("t", "a", chat)
    memory.checkpoints.add_writes("t", "a", {"k": chat})
    memory.retention.hold("thread", "t")
    memory.checkpoints.add_writes("t", "a", {"k": 1})
    assert [each.value for each in memory.retention.kept("thread", "t")] == [chat]


def test_a_small_state_among_large_ones_is_read_without_them(memory):
    notes = [prose(0, 3000)]
    for n in range(60):
        notes.append(n)
        memory.checkpoints.save("t", n, notes, parent=n - 1 if n else None)
        memory.checkpoints.save("t", n, prose(n, 100_000), namespace=str(n))
    cold = s3store.open(memory.url)
    assert cold.checkpoints.get("t").state == notes
    assert cold.stats().bytes_received < sum(usage.bytes for usage in memory.du()) / 3


def test_one_name_to_overwrite_is_not_searched_for_shorter_names(archive):
    archive.checkpoints.save("t", "k", {})
    archive.checkpoints.add_writes("t", "k", {"fetch": 1, "fetch_all": 1})
    again = {"fetch": 2, "fetch_all": 2}
    assert archive.checkpoints.add_writes("t", "k", again, overwrite="fetch_all") == ["fetch"]
    assert archive.checkpoints.get("t").writes == {"fetch": 1, "fetch_all": 2}


@pytest.mark.parametrize("ids", [b"a", None])
def test_what_is_no_id_removes_nothing(ids):
    checkpoints = s3store.open("memory://").checkpoints
    checkpoints.save("t", ord("a"), {})
    with pytest.raises(s3store.InvalidNameError):
        checkpoints.remove("t", ids)
    assert checkpoints.thread("t").checkpoint_count == 1


def test_damage_in_a_head_that_has_since_been_replaced_fails_no_read(memory):
    here, elsewhere = memory.checkpoints, uncached(memory).checkpoints
    here.save("t", "a", {"n": 1})
    here._journal("t").commit(lambda draft: draft["latest"].put("", b"{}"))
    with pytest.raises(s3store.CorruptError):
        here.get("t", meanwhile=lambda state: ())
    elsewhere.delete("t")
    elsewhere.save("t", "b", {"n": 2})
    assert here.get("t", meanwhile=lambda state: ()).state == {"n": 2}
