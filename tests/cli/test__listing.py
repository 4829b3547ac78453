import shlex
import time
from pathlib import Path

import pytest

import s3store

SAVE = {
    "runs": lambda archive, id: archive.runs.save(s3store.Run(id=id)),
    "plans": lambda archive, id: archive.plans.save(s3store.Plan(id=id)),
    "checkpoints": lambda archive, id: archive.checkpoints.save(id, "k1", {}),
    "conversations": lambda archive, id: archive.conversations.append(id, {}),
    "outputs": lambda archive, id: archive.outputs.save(id, "text"),
    "stores": lambda archive, id: archive.stores.create(id),
}
IDS = ["id0", "id1", "id2", "id3", "id4"]


@pytest.fixture(params=SAVE)
def group(request, folder):
    for id in IDS:
        SAVE[request.param](folder, id)
    return request.param


def ids(result):
    return [item.get("id") or item["name"] for item in result.json["items"]]


def test_pages_add_up_to_all(cli, group):
    first = cli(group, "ls", "--limit", 3)
    rest = cli(group, "ls", "--cursor", shlex.split(first.err)[-1], "--json")
    assert len(first.column) == 3 and rest.json["cursor"] is None
    assert first.column + ids(rest) == ids(cli(group, "ls", "--all", "--json"))
    assert sorted(cli(group, "ls", "--all").column) == IDS


def test_rm_deletes_only_what_it_names(cli, group):
    assert cli(group, "rm", "id1").status == 0
    assert sorted(cli(group, "ls").column) == ["id0", "id2", "id3", "id4"]
    assert cli(group, "show", "id1").status == cli(group, "rm", "id1").status == 1


@pytest.mark.parametrize("paging", [[], ["--all"]])
def test_damage_is_named_and_the_rest_is_listed(cli, folder, group, paging):
    root = Path(folder.url)
    [victim] = [*root.glob("heads/*/id2"), *root.glob("outputs/id2~*")]
    victim.write_bytes(b"not what was written" * 9)
    key = victim.relative_to(root).as_posix()
    table, script = cli(group, "ls", *paging), cli(group, "ls", *paging, "--json")
    assert table.status == script.status == 1 and key in table.err
    assert sorted(table.column) == sorted(ids(script)) == ["id0", "id1", "id3", "id4"]
    assert [fault["key"] for fault in script.json["damaged"]] == [key]


def test_finding_nothing_hints_at_the_scopes(cli, folder):
    assert "--scope" not in cli("runs", "ls").err
    folder.scope("acme", "ann").conversations.append("c1", "hi")
    for words in ("runs", "ls"), ("show", "c1"):
        assert "scopes inside, such as acme: add --scope" in cli(*words).err
        assert "--scope acme --scope ann" in cli("--scope", "acme/ann", *words).err
    assert "--scope" not in cli("trash", "ls").err


def test_damage_is_in_the_json_of_the_trash_and_the_scopes(cli, folder):
    for name in "ann", "bob":
        folder.scope(name).conversations.append("c1", "hi")
    folder.scope("bob").retention.set(conversations="1ms")
    time.sleep(0.01)
    folder.gc()
    folder.scope("bob").retention.clear()
    [head] = (p for p in Path(folder.url).rglob("heads/conversations/c1") if "bob" in str(p))
    head.write_bytes(bytes(head.stat().st_size))
    for words, items in (["trash", "ls"], []), (["scopes"], ["ann"]):
        listed = cli(*words, "--json")
        assert (listed.status, listed.json["items"], len(listed.json["damaged"])) == (1, items, 1)
