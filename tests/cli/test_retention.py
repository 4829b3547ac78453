import pytest


def test_set_show_and_clear(cli, folder):
    assert cli("retention", "set", "--runs", "90 Days", "--keep-checkpoints", 5).status == 0
    cli("retention", "set", "--unfinished-runs", "P1D", "--outputs", "never")
    assert dict(line.split() for line in cli("retention", "show").out.splitlines()) == {
        "runs": "90d",
        "unfinished-runs": "1d",
        "plans": "never",
        "checkpoints": "never",
        "conversations": "never",
        "outputs": "never",
        "keep-checkpoints": "5",
        "trash": "7d",
    }
    assert cli("--scope", "a", "retention", "set", "--runs", "1h", "--json").json["runs"] == 3600
    assert cli("--scope", "a", "retention", "clear", "--json").json["runs"] == 90 * 86_400


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "at least one rule"), (["--runs", "90"], "needs a unit"), (["--plans", ""], "plans:")],
)
def test_a_wrong_call_stores_nothing(cli, folder, tmp_path, words, cause):
    result = cli("retention", "set", *words)
    assert (result.status, [*(tmp_path / "archive").iterdir()]) == (2, [])
    assert cause in result.err


def test_kept_and_fetch(cli, folder, tmp_path):
    folder.artifacts.put("c", "f", "evidence")
    folder.conversations.append("c", "said", id="m")
    cli("hold", "conversation", "c")
    folder.artifacts.put("c", "f", "")
    folder.conversations.pop("c")
    assert '"data":"said"' in cli("retention", "kept", "conversation", "c").out
    file, message = cli("retention", "kept", "conversation", "c", "--json").json["items"]
    assert (file["key"], file["size"], message["value"]["data"]) == ("f", 8, "said")
    assert cli("retention", "fetch", "conversation", "c", file["id"]).out == "evidence"
    cli("retention", "fetch", "conversation", "c", file["id"], tmp_path / "f")
    assert (tmp_path / "f").read_text() == "evidence"
