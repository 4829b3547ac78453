import html
import re

import pytest

import s3store


@pytest.fixture
def workspace(site):
    return site.archive.workspaces.open("c")


def changes(site, page):
    """What a page of changes says of each path, with the text of its lines' page."""
    found = re.findall(r'(?s)class="badge (\w+)".*?>([^<]*)</a></h2>.*?href="(.*?)"', page.html)
    return {path: (kind, site.ask(html.unescape(link)).text) for kind, path, link in found}


def test_a_file_is_reached_from_its_conversation_and_downloaded(site, workspace):
    site.archive.conversations.append("c", "hi")
    workspace.write_many({"a.txt": "", "app/[id]/<b> & é.html": "<script>", "z/y": b"\xff"})
    top = site.ask(site.get("conversation", id="c").link("<span>Files"))
    assert re.findall(r'class="entry.*?>(.*?)<', top.html) == ["app/", "z/", "a.txt"]
    page = site.ask(site.ask(site.ask(top.link("app/")).link("[id]/")).link("&lt;b&gt; &amp; é"))
    assert "<li>&lt;script&gt;</li>" in page.html
    assert "[id]/" in site.ask(page.link("<bdi>app")).text
    saved = site.ask(page.link("Download"))
    assert (saved.body, saved.headers["content-type"]) == (b"<script>", "application/octet-stream")


def test_a_thread_leads_to_its_workspace(site, workspace):
    site.archive.checkpoints.save("c", "k", {"messages": [{"role": "user", "content": "hi"}]})
    assert site.get("thread", id="c", tab=1).link("<span>Files") is None
    workspace.write("a.txt", "x")
    assert "a.txt" in site.ask(site.get("thread", id="c", tab=1).link("<span>Files")).text


def test_an_earlier_snapshot_has_its_own_files(site, workspace):
    first = workspace.write("d/a.txt", "draft")
    workspace.delete("d", recursive=True)
    assert "This folder is empty" in site.get("files", conversation="c").text
    top = site.ask(site.get("snapshots", conversation="c").link(f"<code>{first.id}"))
    page = site.ask(site.ask(top.link("d/")).link("a.txt"))
    assert "<li>draft</li>" in page.html and site.ask(page.link("Download")).body == b"draft"


def test_every_kind_of_change_is_shown(site, workspace, tmp_path):
    first = workspace.write_many({"same": "1", "gone": "old\n", "run": "x", "was/in": "deep\n"})
    workspace.write_many({"edit": "a\nb\n", "blob": b"\0"})
    workspace.restore(tmp_path)
    (tmp_path / "gone").unlink()
    (tmp_path / "was/in").unlink()
    (tmp_path / "was").rmdir()
    (tmp_path / "was").symlink_to("same")
    (tmp_path / "run").chmod(0o755)
    (tmp_path / "edit").write_text("a\nc")
    (tmp_path / "blob").write_bytes(b"\0\0")
    workspace.snapshot(tmp_path)
    found = changes(site, site.get("file-changes", conversation="c"))
    expected = {
        "blob": ("changed", "Only text"),
        "edit": ("changed", "1 1 a 2 \u2212 b 2 + c no newline"),
        "gone": ("removed", "1 \u2212 old"),
        "run": ("changed", "It became executable"),
        "was": ("added", "+ A link to same"),
        "was/in": ("removed", "\u2212 deep"),
    }
    assert found.keys() == expected.keys()
    for path, (kind, text) in expected.items():
        assert found[path][0] == kind and text in found[path][1], found[path]
    since = changes(site, site.get("file-changes", conversation="c", base=first.id))
    assert since["edit"][0] == "added"
    assert "never followed" in site.get("file", conversation="c", path="was").text


def test_what_is_missing_is_named(site, workspace):
    assert "No workspace here yet" in site.get("files", conversation="c").text
    assert site.get("file-changes", conversation="c").status == 404
    pruned, last = workspace.write("a", "1"), workspace.write("a", "2")
    workspace.prune(keep=1)
    assert "no earlier snapshot is kept" in site.get("file-changes", conversation="c").text
    for page in "file-changes", "file-diff":
        answer = site.get(page, conversation="c", path="a", base=pruned.id, snapshot=last.id)
        assert (answer.status, f"no snapshot '{pruned.id}'" in answer.text) == (404, True)


@pytest.mark.slow
def test_the_pages_of_a_large_workspace_and_its_artifact_take_four_trips(serve, wire):
    with s3store.open(**wire.options) as archive:
        workspace = archive.workspaces.open("c")
        base = workspace.write_many({f"d{n % 9}/f{n}": f"{n}\n" for n in range(2000)}).id
        for n in range(30):
            archive.artifacts.put("c", "a", f"{n}", keep_previous=True)
            later = workspace.write_many({f"d1/f{k * 9 + 1}": f"{n} {k}\n" for k in range(20)}).id
    trips = {}
    for page, query in [
        ("files", {"path": "d1", "snapshot": base}),
        ("file", {"path": "d1/f1", "snapshot": base}),
        ("snapshots", {}),
        ("file-changes", {}),
        ("file-diff", {"path": "d1/f1", "base": base, "snapshot": later}),
        ("artifact", {"name": "a", "version": 2}),
    ]:
        site = serve(s3store.open(**wire.options))
        with wire.measure(0.2) as cost:
            assert site.get(page, conversation="c", **query).status == 200
        trips[page] = cost.trips
    assert max(trips.values()) <= 4, trips


def test_an_earlier_path_leads_to_the_latest_or_is_said_to_be_gone(site):
    workspace = site.archive.workspaces.open("c")
    first = workspace.write_many({"old/a.txt": "bye", "src/b.txt": "one"})
    workspace.delete("old", recursive=True)
    workspace.write("src/b.txt", "two")
    for page, path, expected in [
        ("file", "old/a.txt", "The latest snapshot has no old/a.txt"),
        ("files", "old", "The latest snapshot has no old"),
        ("file", "src/b.txt", "two"),
        ("files", "src", "b.txt"),
        ("files", "", "src/"),
    ]:
        earlier = site.get(page, conversation="c", path=path, snapshot=first.id)
        latest = site.arrive(site.ask(earlier.link("Go to the latest")))
        assert latest.status == 200 and expected in latest.text and first.id not in latest.text
