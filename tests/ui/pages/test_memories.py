import json
import re

from s3store import NewMemory


def test_namespaces_lead_to_their_items_and_up_to_all_under_a_prefix(site):
    store = site.archive.memories.open("my.notes")
    store.write([NewMemory(("users", "ann"), "theme", {"color": "green"}, ttl="7d")])
    store.write([NewMemory(("users", "bob"), "theme", {"color": "red"})])
    ann = site.ask(site.get("memories").link("users / ann"))
    assert "theme Lives 7d" in ann.text and "green" in ann.text and "red" not in ann.text
    users = site.ask(ann.link("<bdi>users"))
    assert users.text.index("red") < users.text.index("green")
    assert [m["ttl"] for m in json.loads(site.ask(users.link("Download")).body)] == [None, 604_800]
    place = {"store": "my.notes", "prefix": "users.bob"}
    assert [site.get("memory", **place, key=key).status for key in ("theme", "x")] == [200, 404]
    site.archive.retention.hold("memory", "my%2Enotes.users.ann")
    assert "green" in site.ask(site.get("holds").link("my%2Enotes.users.ann")).text


def test_paging_gives_every_item_once(site):
    site.archive.memories.open("m").write(NewMemory((), f"k{n}", n) for n in range(120))
    pages = site.walk(site.get("memory", id="m"), "Older")
    keys = [key for page in pages for key in re.findall(r"\bk\d+", page.text)]
    assert keys == [f"k{n}" for n in reversed(range(120))]


def test_an_empty_scope_points_to_the_memories_inside_it(site):
    site.archive.scope("acme").memories.open("m").write([NewMemory(("ann",), "k", 1)])
    assert site.ask(site.get("memories").link("<bdi>acme")).link("ann")
