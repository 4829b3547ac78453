import time

import pytest


@pytest.fixture
def trashed(folder):
    folder.conversations.append("c1", "old")
    folder.scope("Ann").outputs.save("o1", "text")
    folder.retention.set(conversations="1ms", outputs="1ms")
    time.sleep(0.01)
    folder.gc()


def test_ls_and_restore(cli, folder, trashed):
    assert "conversations: not written for over 0.001s" in cli("trash", "ls").out
    assert "Ann" in cli("trash", "ls", "outputs").out
    folder.conversations.append("c1", "new")
    refused = cli("trash", "restore", "conversation", "c1")
    assert (refused.status, "under a new id" in refused.err) == (1, True)
    done = cli("trash", "restore", "conversation", "c1", "--new-id", "c0")
    assert done.out == "Restored 1 conversation.\n"
    assert cli("trash", "restore", "--since", "1h", "--json").json["counts"] == {"output": 1}
    assert [message.data for message in folder.conversations.messages("c0")] == ["old"]
    assert cli("trash", "restore", "conversation", "c1").status == 1
    assert cli("trash", "restore").status == cli("trash", "ls", "chats").status == 2


def test_empty_asks_first(cli, folder, trashed):
    assert cli("trash", "empty").status == 2
    assert "Would remove 2 items of the trash" in cli("trash", "empty", "--dry-run").out
    assert len(folder.trash.list()) == 2
    assert cli("trash", "empty", "--yes").status == 0
    assert folder.trash.list() == []


def test_setting_a_policy_spells_it_out_and_says_what_would_expire(cli, folder):
    folder.conversations.append("c1", "old")
    said = cli("retention", "set", "--conversations", "6m").out
    assert "6 minutes" in said and "7 days" in said and "Nothing is old enough" in said
    assert "Would move 1 conversation" in cli("retention", "set", "--conversations", "1ms").out
    assert "Would remove 1 conversation" in cli("retention", "set", "--trash", "off").out
    shown = cli("retention", "set", "--trash", "1d", "--json").json
    assert (shown["trash"], shown["next_gc"]["counts"]) == (86_400, {"conversation": 1})
    assert cli("retention", "set", "--trash", "never").status == 2
    assert folder.conversations.get("c1")


def test_erasing_a_scope_that_never_existed_fails(cli, folder):
    folder.scope("ann").conversations.append("c1", "hi")
    for words in (["--yes"], ["--yes"], ["--dry-run"]):
        typo = cli("--scope", "anne", "erase", *words)
        assert (typo.status, "--missing-ok" in typo.err) == (1, True)
    assert cli("--scope", "anne", "erase", "--yes", "--missing-ok").status == 0
    assert [cli("--scope", "ann", "erase", "--yes").status for _ in "12"] == [0, 0]
    report = folder.scope("anne").erase()
    assert (report.ok, report.items) == (True, [])


def test_holding_a_scope(cli, folder):
    folder.scope("acme").conversations.append("c1", "hi")
    assert cli("hold", "scope", "acme").out == "The scope acme is on hold.\n"
    assert "acme" in cli("retention", "holds").out
    assert cli("--scope", "acme", "erase", "--yes").status == 1
    assert cli("release", "scope", "acme").status == 0
    assert cli("--scope", "acme", "conversations", "rm-message", "c1", "none").status == 1
    assert cli("--scope", "acme", "erase", "--yes").status == 0
