import html
import json
import re
from datetime import timedelta

import pytest

import s3store
from s3store import Run, units


def held(archive):
    return [(hold.kind, hold.id, hold.reason) for hold in archive.retention.holds()]


def expiring(site, *scopes):
    for scope in scopes:
        site.archive.scope(*scope).runs.save(Run(id="r", state="COMPLETE"))
    site.archive.retention.set(runs=timedelta(microseconds=1))
    return site.get("cleanup")


def test_a_row_of_the_cleanup_list_holds_its_own_record(site):
    done = site.press(expiring(site, (), ("Acme", "a/b")), "Hold", "Acme / a/b", reason="Case 1")
    assert "The run r in the scope Acme / a/b is on hold." in done.text
    assert held(site.archive.scope("Acme", "a/b")) == [("run", "r", "Case 1")]
    assert held(site.archive) == []
    assert "Acme" in site.ask(done.link("See the holds there")).html


@pytest.mark.parametrize("trashed", [False, True])
@pytest.mark.parametrize("namesake", [False, True])
def test_a_typed_id_is_sought_in_the_scopes_inside_too(site, namesake, trashed):
    expiring(site, ("Acme", "ann"), *[()] * namesake)
    if trashed:
        assert site.archive.gc().items
    ann = site.archive.scope("Acme", "ann")
    page = site.press(site.get("retention"), "Hold", kind="run", id="r", reason="1")
    if namesake:
        assert "2 scopes have the run r. Choose which to hold" in page.text
        assert held(ann) == held(site.archive) == []
        [within] = re.findall(r'value="([^"]*)">the scope Acme / ann', page.html)
        site.press(page, "Hold", within=html.unescape(within))
    assert (held(ann), held(site.archive)) == ([("run", "r", "1")], [])


def test_the_namesake_in_the_present_scope_can_be_chosen(site):
    expiring(site, ("Acme",), ())
    site.press(site.press(site.get("retention"), "Hold", kind="run", id="r"), "Hold")
    assert (held(site.archive.scope("Acme")), held(site.archive)) == ([], [("run", "r", "")])


def test_a_held_record_that_is_in_the_trash_leads_there(site):
    expiring(site, ())
    site.archive.gc()
    assert site.archive.retention.hold("run", "r").in_trash
    page = site.get("holds")
    assert "In the trash" in page.text and not page.link("What it kept")
    assert site.get("run", id="r").link("the trash")
    site.press(site.ask(page.link("r<")), "Restore it")
    assert [hold.in_trash for hold in site.archive.retention.holds()] == [False]
    assert site.ask(site.get("holds").link("What it kept")).status == 200


def test_a_scope_is_held_and_released_from_around_it_or_from_inside(site):
    site.archive.scope("Acme").conversations.append("c", "hi")
    site.press(site.get("retention"), "Hold", kind="scope", id="Acme", reason="Case 1")
    assert "Scope Acme Case 1" in site.get("holds").text
    inside = site.get("holds", scope="Acme")
    assert inside.text.count("Release for good") == inside.text.count("Held with its scope") == 1
    assert "on the scope Acme" in site.press(inside, "Release for good").text
    assert held(site.archive.scope("Acme")) == []
    site.press(site.get("retention", scope="Acme"), "Hold", "the scope Acme", reason="Case 2")
    assert held(site.archive) == [("scope", "Acme", "Case 2")]
    site.press(site.get("holds"), "Release for good")
    assert held(site.archive.scope("Acme")) == []


def test_a_dashboard_of_one_scope_cannot_release_the_hold_around_it(serve, archive):
    archive.scope("acme", "ann").conversations.append("c", "hi")
    archive.retention.hold("scope", "acme")
    page = serve(archive.scope("acme", "ann")).get("holds")
    assert "Scope acme" in page.text and 'method="post"' not in page.html


def test_a_damaged_head_is_named_beside_the_other_holds(serve, tmp_path):
    archive = s3store.open(tmp_path)
    for id in "sound", "torn":
        archive.runs.save(Run(id=id))
    archive.retention.hold("run", "sound")
    (tmp_path / "heads/runs/torn").write_bytes(b"torn")
    page = serve(s3store.open(tmp_path)).get("holds")
    assert page.link("sound") and "heads/runs/torn" in page.text


def test_what_a_hold_kept_is_shown_and_downloaded(site):
    archive = site.archive
    archive.conversations.append("c", "the first word")
    archive.artifacts.put("c", "contract.txt", "Pay 900")
    archive.retention.hold("conversation", "c")
    link = site.get("holds").link("What it kept")
    assert "Nothing is kept" in site.ask(link).text
    archive.artifacts.put("c", "contract.txt", "Pay 9")
    archive.conversations.replace("c", [])
    page = site.ask(link)
    assert page.text.index("the first word") < page.text.index("contract.txt")
    kept = archive.retention.kept("conversation", "c")
    times = [item.value.get("created") or item.value["updated"] for item in kept]
    assert all(f"{units.moment(time)}" in page.text for time in times)
    assert not any(str(int(time)) in page.text for time in times)
    file = site.ask(page.link("Download 7"))
    assert (file.body, "contract.txt" in file.headers["content-disposition"]) == (b"Pay 900", True)
    message, _ = json.loads(site.ask(page.link("Download JSON")).body)
    assert message["value"]["data"] == "the first word"


def test_a_kept_checkpoint_of_langgraph_is_decoded(site):
    messages = pytest.importorskip("langchain_core.messages")
    saver = pytest.importorskip("s3store.integrations.langgraph").LangGraphSaver(site.archive)
    empty = pytest.importorskip("langgraph.checkpoint.base").empty_checkpoint()
    config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    state = {
        "channel_values": {"said": messages.AIMessage("Grüße")},
        "channel_versions": {"said": 1},
    }
    saver.put(config, empty | state, {}, {"said": 1})
    site.archive.retention.hold("thread", "t")
    saver.put(config, empty, {}, {})
    assert "Grüße" in site.get("kept", kind="thread", id="t").text
