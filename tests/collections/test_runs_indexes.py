"""Listing runs by their links and their last change of state, also those that 0.1.0 saved."""

import random
import shutil
from datetime import timedelta
from itertools import product
from pathlib import Path
from uuid import uuid4

import pytest

import s3store
from s3store import InvalidNameError, InvalidValueError, names
from tests.fixtures.contents import RUNS
from tests.support.stored import earlier, keys, zero


@pytest.fixture
def archive():
    return s3store.open(f"memory://{uuid4().hex}")


def ids(runs):
    return [run.id for run in runs]


def save(archive, id, *, hours_ago=0, old=False, **fields):
    """Save a run. If `old`, leave it with only the facts and markers that 0.1.0 gives."""

    def as_0_1_0(draft):
        del draft.facts["changed"]
        rank = names.rank(draft.facts["created"], newest_first=True)
        draft.mark({"all": rank, draft.facts["state"].lower(): rank})

    with earlier(archive, hours_ago):
        archive.runs.upsert(id, data=uuid4().hex, **fields)
        if old:
            archive.runs._journal(id).commit(as_0_1_0)


def paged(runs, **filters):
    found, cursor = [], None
    while True:
        page = runs.list(limit=3, cursor=cursor, **filters)
        found += ids(page)
        if not (cursor := page.cursor):
            return found


@pytest.mark.parametrize("seed", range(4))
def test_every_combination_of_filters_agrees_with_a_plain_model(archive, seed):
    pick, model = random.Random(seed), {}
    for hours_ago in range(90, 0, -1):
        id, state = f"Run {pick.randrange(25)}", pick.choice(["IN_PROGRESS", "FAILED", "FAILED"])
        if id in model and pick.random() < 0.1:
            archive.runs.delete(id)
            del model[id]
            continue
        links = {
            "conversation_id": pick.choice([None, "c", 7]),
            "parent_id": pick.choice([None, "p"]),
        }
        run = model.setdefault(id, {"created": hours_ago, "old": pick.random() < 0.6, **links})
        # Once gc has run, only a later release writes to the finished runs.
        run["old"] &= pick.random() < 0.8 and (hours_ago > 30 or run.get("state") != "FAILED")
        if run.get("state") != state:
            run |= {"state": state, "changed": hours_ago}
        links = {name: run[name] for name in links}
        save(archive, id, hours_ago=hours_ago, old=run["old"], state=state, **links)
        if hours_ago == 30 and seed % 2:
            assert archive.gc().ok

    choices = {
        "state": [None, "FAILED"],
        "conversation_id": [None, "c", 7],
        "parent_id": [None, "p"],
        "since": [None, 60.5],
        "updated_since": [None, 20.5],
    }
    for values in product(*choices.values()):
        given = {name: value for name, value in zip(choices, values, strict=True) if value}
        times = {name: given.pop(name) for name in ("since", "updated_since") if name in given}
        by_change = "updated_since" in times and given.keys() <= {"state"}
        wanted = [
            id
            for id, run in model.items()
            if given.items() <= run.items()
            and run["created"] < times.get("since", 99)
            and run["changed"] < times.get("updated_since", 99)
        ]
        wanted.sort(key=lambda id: model[id]["changed" if by_change else "created"])
        given |= {name: timedelta(hours=hours) for name, hours in times.items()}
        assert paged(archive.runs, **given) == ids(archive.runs.iter(**given)) == wanted, given


@pytest.mark.parametrize("old", [False, True])
def test_a_save_in_the_same_state_is_no_change_of_state(archive, old):
    for id, failed in ("long ago", 20), ("just now", 1):
        save(archive, id, hours_ago=30, old=old, state="IN_PROGRESS")
        save(archive, id, hours_ago=failed, old=old, state="FAILED")
        for _ in range(30):
            save(archive, id, old=old, state="FAILED")
    for _ in range(2):
        assert ids(archive.runs.list(state="FAILED", updated_since="12h")) == ["just now"]
        assert ids(archive.runs.list(state="FAILED", since="12h")) == []
        archive.runs.update("long ago", error="saved by this release")


@pytest.mark.slow
def test_a_page_takes_two_trips_whatever_else_is_stored(wire, s3_options):
    writer = s3store.open(**s3_options)
    for n in range(110):
        links = {"conversation_id": f"c{n % 20}", "parent_id": f"p{n % 20}"}
        state = "COMPLETE" if n % 20 else "FAILED"
        save(writer, f"r{n}", old=n < 105, state=state, hours_ago=(200 - n) / 100, **links)
    assert writer.gc().ok
    for filters, lists in (
        ({"conversation_id": "c0"}, 1),
        ({"parent_id": "p0"}, 1),
        ({"state": "FAILED", "updated_since": "12h"}, 1),
        ({"updated_since": "12h"}, len(s3store.RunState)),
    ):
        reader = s3store.open(**wire.options)
        with wire.measure() as cost:
            page = reader.runs.list(limit=5, **filters)
        assert len(page) == 5
        assert (cost.trips, cost.requests) == (2, lists + 2 + 5)


def test_gc_reads_each_old_run_once_and_its_hints_go_with_the_runs(archive):
    for n in range(30):
        save(archive, f"r{n}", old=True, state="FAILED", conversation_id="c")
    archive.gc(min_age="0")
    hints = archive._engine.client.get("heads/runs/order.hints", limit=1 << 20).data
    cold = s3store.open(archive.url)
    cold.gc()
    assert hints and cold.stats().requests < 10
    for n in range(30):
        archive.runs.delete(f"r{n}")
    archive.gc()
    assert archive._engine.client.get("heads/runs/order.hints", limit=1 << 20).data == b""


def test_old_runs_that_are_copied_in_behind_the_hints_are_found(archive):
    source = s3store.open(f"memory://{uuid4().hex}")
    save(source, "copied", hours_ago=9, old=True, conversation_id="c")
    for n in range(110):
        save(archive, f"r{n}", old=True)
    archive.gc()
    assert source.copy(archive).ok
    assert ids(archive.runs.list(conversation_id="c")) == ["copied"]


def test_damage_to_the_hints_or_to_one_old_run_hides_no_other(archive):
    for id in "ab":
        save(archive, id, old=True, conversation_id="c")
    archive.gc()
    zero(archive, "heads/runs/order.hints")
    zero(archive, "heads/runs/a")
    for filters in {"conversation_id": "c"}, {"updated_since": "1h"}:
        page = s3store.open(archive.url).runs.list(**filters)
        assert (ids(page), [error.key for error in page.damaged]) == (["b"], ["heads/runs/a"])


def test_the_runs_of_the_released_fixture_are_found_and_left_as_they_are(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1"
    archive = s3store.open(shutil.copytree(fixture, tmp_path / "a"))
    archive.retention.set(runs="never")
    markers = keys(archive, "marks/")
    for _ in range(2):
        assert set(ids(archive.runs.list(updated_since="2020-01-01"))) == RUNS.keys()
        assert archive.gc().ok
    assert keys(archive, "marks/") == markers


def test_a_run_keeps_its_thread_from_expiring(archive):
    with earlier(archive, 48):
        for thread in "cited", "other":
            archive.checkpoints.save(thread, "1", {})
    archive.runs.upsert("r", conversation_id="cited")
    archive.retention.set(checkpoints="1d")
    assert [item.id for item in archive.gc().items] == ["other"]
    assert ids(archive.checkpoints.list()) == ["cited"]


def test_a_wrong_filter_is_named(archive):
    with pytest.raises(InvalidValueError, match="no filter 'thread'"):
        archive.runs.list(thread="t")
    with pytest.raises(InvalidNameError, match="parent_id"):
        archive.runs.list(parent_id="")
