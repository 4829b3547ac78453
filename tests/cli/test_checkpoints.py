import pytest


@pytest.fixture(autouse=True)
def checkpoints(folder):
    for n in (1, 2, 3):
        folder.checkpoints.save("t1", f"k{n}", {"n": n}, parent=f"k{n - 1}" if n > 1 else None)
    folder.checkpoints.save("t1", "k2", {"n": "inner"}, namespace="sub")
    folder.checkpoints.add_writes("t1", "k3", {"task": 1})
    return folder.checkpoints


def test_a_thread_pages_through_all_namespaces(cli):
    seen, cursor = [], []
    for _ in range(4):
        page = cli("checkpoints", "ls", "t1", "--limit", 1, "--json", *cursor).json
        seen += [(item["namespace"], item["id"]) for item in page["items"]]
        cursor = ["--cursor", page["cursor"]]
    assert seen == [("sub", "k2"), ("", "k3"), ("", "k2"), ("", "k1")] and not page["cursor"]
    assert cli("checkpoints", "ls", "t1", "--all").column == ["k2", "k3", "k2", "k1"]
    assert cli("checkpoints", "ls", "t1", "--cursor", "k2").status == 2


def test_show(cli):
    latest = cli("checkpoints", "show", "t1", "--json").json
    assert (latest["state"], latest["writes"], latest["parent"]) == ({"n": 3}, {"task": 1}, "k2")
    assert "_tree" not in latest
    assert '{"n":"inner"}' in cli("checkpoints", "show", "t1", "k2", "--namespace", "sub").out


def test_fork_and_prune(cli, checkpoints):
    forked = cli("checkpoints", "fork", "t1", "t2", "--at", "k2", "--json").json
    assert forked["checkpoint_count"] == 2 and checkpoints.get("t2").state == {"n": 2}
    assert cli("checkpoints", "fork", "t1", "t2").status == 1
    assert cli("checkpoints", "prune", "t1").status == 2
    assert cli("checkpoints", "prune", "t1", "--keep-last", 1, "--json").json == {"pruned": 2}
    assert [checkpoint.id for checkpoint in checkpoints.history("t1")] == ["k3"]
