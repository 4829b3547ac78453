import time

import pytest

from s3store.cli import _progress


@pytest.fixture
def expired(folder):
    folder.conversations.append("c1", "hi")
    folder.scope("Ann").conversations.append("c\x1b2", "hi")
    folder.retention.set(conversations="1ms")
    time.sleep(0.01)


def test_a_dry_run_and_then_the_real_one(cli, expired):
    planned = cli("gc", "--dry-run")
    assert planned.column == ["-", "Ann", "Would"]
    assert "c\\x1b2" in planned.out
    assert "Would move 2 conversations (" in planned.out and ") to the trash." in planned.out
    report = cli("gc", "--json", "--min-age", "0").json
    assert (report["ok"], report["counts"]) == (True, {"conversation": 2})
    assert report["bytes"] == sum(item["bytes"] for item in report["items"]) > 0
    assert cli("gc").out == "Removed nothing.\n"


def test_shards(cli, expired):
    reports = [cli("gc", "--shard", f"{n}/3", "--json").json for n in range(3)]
    assert sum(len(report["items"]) for report in reports) == 2
    assert cli("gc", "--shard", "3/3").status == cli("gc", "--min-age", "5").status == 2


def test_any_failure_gives_status_1(cli, expired, tmp_path):
    (tmp_path / "archive/heads/conversations/c1").write_bytes(bytes(300))
    result = cli("gc", "--json")
    assert (result.status, result.json["counts"]) == (1, {"conversation": 1})
    assert result.json["failures"][0]["key"] == "heads/conversations/c1"
    assert "conversation c1: " in result.err


def test_an_empty_place_is_no_archive(cli, folder):
    result = cli("gc")
    assert result.status == 1
    assert "no archive" in result.err


def test_progress_in_a_log_and_on_a_terminal(cli, terminal, expired, monkeypatch):
    monkeypatch.setattr(_progress, "_LOG_SECONDS", 0)
    assert "gc: 3 of 3 records" in cli("gc", "--dry-run").err
    status, shown = terminal("gc")
    assert status == 0
    assert "3/3" in shown
