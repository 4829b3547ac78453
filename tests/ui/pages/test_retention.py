from datetime import timedelta

from s3store import Run
from s3store.units import format_size


def test_an_empty_archive_has_no_policy(site):
    answer = site.get("retention")
    assert answer.status == 200 and "Nothing is stored here yet" in answer.text


def test_the_preview_lists_what_expired_and_deletes_nothing(site):
    archive = site.archive
    for id in "old", "held":
        archive.scope("acme").runs.save(Run(id=id, state="COMPLETE"))
    archive.retention.set(runs=timedelta(microseconds=1), plans="90 days", keep_checkpoints=3)
    assert site.post("retention", {"kind": "run", "id": " held "}, scope="acme").status == 303
    policy = site.get("retention").text
    assert "Plans 90d" in policy and "last 3 checkpoints" in policy
    preview = site.get("cleanup")
    assert not preview.link("held")
    assert site.ask(preview.link("old")).status == 200
    assert site.post("retention", {}, kind="run", id="held", scope="acme").status == 303
    assert site.get("cleanup").link("held")


def test_space_adds_up_the_scopes(site):
    for scope in "a", "b":
        site.archive.scope(scope).artifacts.put("c", "file", bytes(2**20))
    text = site.get("space").text
    assert "Conversations 2 2 MiB" in text
    assert f"{format_size(sum(row.bytes for row in site.archive.du()))} in 2 records" in text


def test_the_pages_tell_the_trash_from_what_goes_for_good(site):
    site.archive.conversations.append("c", "hi")
    site.archive.retention.set(conversations=timedelta(microseconds=1))
    assert "stays in the trash for 7d" in site.get("retention").text
    assert "to the trash" in site.get("cleanup").text
    site.archive.gc()
    assert "Trash 1" in site.get("space").text
    site.archive.retention.set(trash="off")
    assert "There is no trash" in site.get("retention").text
    assert "a conversation in the trash for good" in site.get("cleanup").text


def test_a_scope_is_held_and_released_from_the_scope_around_it(site):
    site.archive.scope("acme").conversations.append("c", "hi")
    assert site.post("retention", {"kind": "scope", "id": "acme", "reason": "Case 1"}).status == 303
    assert "Scope acme Case 1" in site.get("holds").text
    assert site.get("holds", scope="acme").text.count("Release for good") == 1
    refused = site.post("retention", {}, kind="conversation", id="c", scope="acme")
    assert "Release the scope" in refused.text
    assert site.post("retention", {}, kind="scope", id="acme").status == 303
    assert site.archive.scope("acme").retention.holds() == []
