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
