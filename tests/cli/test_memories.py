from s3store import NewMemory


def test_ls_finds_items_by_prefix(cli, folder):
    places = [("users", "ann"), ("users", "bob")]
    folder.memories.open("langgraph").write(NewMemory(n, "theme", {"of": n[1]}) for n in places)
    assert sorted(cli("memories", "ls").column) == ["users.ann", "users.bob"]
    [found] = cli("memories", "ls", " users.ann.", "--json").json["items"]
    assert (found["key"], found["value"]) == ("theme", {"of": "ann"})
    assert cli("memories", "ls", "--name", "other", "--json").json["items"] == []


def test_show_and_rm(cli, folder):
    folder.memories.open("langgraph").write([NewMemory(("users", "ann"), "theme", "green")])
    assert cli("memories", "show", "users.ann", "theme").json["value"] == "green"
    assert cli("memories", "rm", "users.ann", "theme").status == 0
    assert "has no item 'theme'" in cli("memories", "show", "users.ann", "theme").err


def test_namespaces_are_those_of_all_stores_that_have_items(cli, folder):
    folder.memories.open("a.b").write(NewMemory(("users", "ann"), key, 1) for key in "xy")
    for value in 1, None:
        folder.memories.open("emptied").write([NewMemory(("users",), "x", value)])
    [found] = cli("memories", "namespaces", "--json").json["items"]
    assert (found["store"], found["namespace"], found["count"]) == ("a.b", ["users", "ann"], 2)
    assert folder.memories.info(found["id"]) == folder.memories.list()[0]
