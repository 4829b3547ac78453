import json
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, given, settings

import s3store
from s3store import Plan, Run, ToolCall
from tests import strategies

LISTS = ["runs", "plans", "threads", "conversations", "outputs", "stores", "memories"]


def fill(archive, id):
    archive.runs.save(Run(id=id))
    archive.plans.save(Plan(id=id))
    archive.checkpoints.save(id, "k", {})
    archive.conversations.append(id, "hi")
    archive.outputs.save(id, "text")
    archive.stores.open(id)["k"] = 1


@pytest.mark.parametrize("page", LISTS)
def test_an_empty_list_says_how_to_fill_it(site, page):
    answer = site.get(page)
    assert answer.status == 200
    assert "here yet" in answer.text
    assert "archive." in answer.text


def test_bad_addresses_name_their_fault(site):
    fill(site.archive, "x")
    for answer, status, cause in [
        (site.get("no/such/page"), 404, "no such page"),
        (site.get("run"), 400, "lacks its id"),
        (site.get("run", id="y"), 404, "no run 'y'"),
        (site.get("run", id="y" * 513), 400, "512 bytes"),
        (site.get("run", id="x", version="two"), 400, "version must be a whole number"),
        (site.get("run", id="x", version=9), 404, "no version 9"),
        (site.get("runs", state="asleep"), 400, "is not a state"),
        (site.get("runs", since="soon"), 400, "is not a time"),
        (site.get("runs", cursor="?"), 400, "cursor"),
        (site.get("runs", scope=""), 400, "1 to 512 bytes"),
        (site.ask(site.base + "run?id=%ff"), 400, "garbled"),
        (site.post("runs", {}), 404, "no such form"),
        (site.post("stores", {"name": "n" * 2**24}), 413, "at most 16 MiB"),
    ]:
        assert (answer.status, cause in answer.text) == (status, True), answer.text


@settings(max_examples=25, suppress_health_check=[*HealthCheck])
@given(old=strategies.values, new=strategies.values)
def test_any_stored_value_can_be_shown(site, old, new):
    archive, id = site.archive, uuid4().hex
    call = ToolCall(tool_name="t", input=old, output=new)
    archive.runs.save(Run(id=id, data=old), tool_calls=[call])
    archive.runs.update(id, data=new)
    parts = [new, {"type": "tool_call", "tool": old, "input": new}]
    archive.conversations.append(id, {"role": "user", "content": old, "more": new}, parts)
    archive.checkpoints.save(id, "a", {"channel_values": {"c": old}}, framework="langgraph")
    archive.checkpoints.save(id, "b", new, parent="a", framework="langgraph")
    for page in "run", "saves", "conversation", "checkpoints":
        assert site.get(page, id=id).status == 200
    assert json.loads(site.get("run", id=id, format="json").body)["id"] == id


def test_damage_is_shown_beside_the_sound_records(serve, tmp_path):
    for id in "sound", "broken":
        fill(s3store.open(tmp_path), id)
    for path in [*tmp_path.glob("heads/*/broken"), *tmp_path.glob("outputs/broken*")]:
        path.write_bytes(bytes(path.stat().st_size))
    site = serve(s3store.open(tmp_path))
    for page in LISTS[:-1]:
        answer = site.get(page)
        assert "1 damaged record could not be listed" in answer.text, page
        assert "/broken" in answer.text
        assert answer.link("sound")
    assert "is damaged" in site.get("run", id="broken").text
    assert "could not be judged" in site.get("cleanup").text


def test_an_outage_is_not_an_empty_list(serve, wire):
    site = serve(s3store.open(**wire.options, timeout=0))
    with wire.faults(errors={503: 1.0}):
        answer = site.get("runs")
    assert answer.status == 503
    assert "not available" in answer.text


@pytest.mark.parametrize("by_setting", [False, True])
def test_read_only_offers_no_write_and_refuses_all(serve, tmp_path, by_setting):
    fill(archive := s3store.open(tmp_path), "x")
    archive.retention.hold("run", "x")
    site = serve(s3store.open(tmp_path, read_only=by_setting), read_only=not by_setting)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for page in "stores", "store", "key", "retention", "holds", "space", "cleanup", "trash":
        query = {"store": {"id": "x"}, "key": {"id": "x", "key": "k"}}.get(page, {})
        answer = site.get(page, **query)
        assert answer.status == 200
        assert 'method="post"' not in answer.html
    for name in pytest.importorskip("s3store.ui.forms").FORMS:
        form = {"form": name, "name": "n", "value": "2", "id": "x", "key": "k", "kind": "run"}
        assert site.post("stores", form).status == 403
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
