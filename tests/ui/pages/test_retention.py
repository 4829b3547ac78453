from datetime import timedelta

import pytest

import s3store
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
    site.press(site.get("retention", scope="acme"), "Hold", "Kind", kind="run", id=" held ")
    policy = site.get("retention").text
    assert "Plans 90d" in policy and "last 3 checkpoints" in policy
    preview = site.get("cleanup")
    assert not preview.link("held")
    assert site.ask(preview.link("old")).status == 200
    site.press(site.get("holds", scope="acme"), "Release for good")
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


@pytest.mark.parametrize("scope", [(), ("Acme Ltd", "Ann")])
def test_an_output_is_named_and_linked_whatever_its_id(site, scope):
    site.archive.scope(*scope).outputs.save("call_AbC123", "the text")
    site.archive.retention.set(outputs=timedelta(microseconds=1))
    assert "the text" in site.ask(site.get("cleanup").link("call_AbC123")).text
    site.archive.gc()
    site.archive.retention.set(trash="off")
    trash = site.ask(site.get("cleanup").link("call_AbC123"))
    assert "Restore the output call_AbC123" in trash.text


def test_a_damaged_policy_leaves_the_rest_of_the_page(serve, tmp_path):
    s3store.open(tmp_path).retention.set(runs="1d")
    [head] = tmp_path.glob("heads/retention/*")
    head.write_bytes(b"torn")
    page = serve(s3store.open(tmp_path)).get("retention")
    assert "is damaged" in page.text and page.link("List the holds")
