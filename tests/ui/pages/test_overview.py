import html
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest

import s3store
from s3store import ModelCall, ToolCall

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store.ui.activity import LIMITS, Limit


def links(answer):
    """The address of each link of the charts, by the words that a screen reader gives it."""
    found = re.findall(r'(?s)<a [^>]*?href="([^"]*activity[^"]*)"[^>]*>(.*?)</a>', answer.html)
    words = (" ".join(re.sub(r"<[^>]*>", " ", body).split()) for _, body in found)
    return dict(zip(words, (html.unescape(href) for href, _ in found), strict=True))


def runs_in(answer):
    assert answer.status == 200, answer.text
    return re.findall(r"\b(run-\w+)", answer.text)


def tool(name, duration=None, **more):
    return ToolCall(tool_name=name, duration=duration, **more)


def model(name, tokens):
    return ModelCall(model=name, input_tokens=tokens, output_tokens=10)


@pytest.fixture(params=["read", "indexed"])
def busy(request, archive, monkeypatch):
    """Runs in inner scopes alone, of which one is from three days ago and one from 40."""
    ann, bob, now = archive.scope("acme", "ann"), archive.scope("Bob & Co"), datetime.now(UTC)
    for id, days in ("run-ancient", 40), ("run-earlier", 3):
        with monkeypatch.context() as patch:
            time = (now - timedelta(days=days)).timestamp()
            patch.setattr(type(archive._engine.client), "now", lambda _, time=time: time)
            ann.runs.upsert(id, state="FAILED", tool_calls=[tool(id[4:], error="No")])
    calls = [tool("pay", 1, error="No"), tool("pay", 3, status="error"), tool("look", 0.1)]
    ann.runs.upsert("run-a", state="FAILED", tool_calls=calls, model_calls=[model("big", 900)])
    calls = [tool("pay", 9), tool("look", float("nan")), tool("look", -1, error="")]
    used = [model("big", 40), model(None, 5)]
    bob.runs.upsert("run-b", state="COMPLETE", tool_calls=calls, model_calls=used)
    if request.param == "indexed":
        pytest.importorskip("duckdb")
        archive.index()
    return archive


def test_each_part_of_a_chart_leads_to_the_runs_that_it_counts(site, busy):
    front = site.ask(site.base)
    assert "All of these are in the scopes inside it" in front.text
    found = links(front)
    behind = {words: runs_in(site.ask(href)) for words, href in found.items()}
    columns = {words: behind.pop(words) for words in found if " from " in words}
    assert behind == {
        "Runs 3": ["run-b", "run-a", "run-earlier"],
        "Failed 2 66.7% of the runs": ["run-a", "run-earlier"],
        "pay 2 of 3 calls": ["run-a"],
        "earlier 1 of 1 call": ["run-earlier"],
        "pay 3 s up to 9 s": ["run-b", "run-a"],
        "look 100 ms up to 100 ms": ["run-a", "run-b"],
        "big 960 940 in, 20 out": ["run-a", "run-b"],
        "Unnamed model 15 5 in, 10 out": ["run-b"],
        "acme / ann 910 900 in, 10 out": ["run-a"],
        "Bob &amp; Co 65 45 in, 20 out": ["run-b"],
    }
    assert all(int(words.split()[0]) == len(runs) for words, runs in columns.items())
    failed = [runs for words, runs in columns.items() if "failed" in words]
    assert failed == [["run-earlier"], ["run-a"]]
    run = site.ask(site.ask(found["pay 2 of 3 calls"]).link("run-a"))
    assert run.text.count("Tool pay Failed") == 2 and "look" not in run.text


def test_periods_and_a_dashboard_on_a_scope(serve, busy):
    site = serve(busy.scope("acme"))
    for period, total in ("24h", 1), ("30d", 2), ("all", 3):
        found = links(site.get("overview", period=period))
        assert len(runs_in(listed := site.ask(found[f"Runs {total}"]))) == total
        assert sum(int(words.split()[0]) for words in found if "failed run" in words) == total
    assert site.ask(listed.link("run-ancient")).status == 200
    assert "All of these" not in site.get("overview", scope="ann").text


def test_a_later_save_moves_a_run_neither_in_the_charts_nor_in_the_list(site, busy):
    busy.scope("acme", "ann").runs.update("run-earlier", data="annotated today")
    scope = ["acme", "ann"]
    for period, since, failed in ("24h", "23h", ["run-a"]), ("7d", "6d", ["run-a", "run-earlier"]):
        found = links(site.get("overview", scope=scope, period=period, read="all"))
        listed = site.get("runs", scope=scope, state="failed", since=since)
        assert runs_in(site.ask(found[f"Runs {len(failed)}"])) == runs_in(listed) == failed
    assert sum("failed run" in words for words in found) == 2  # They are three days apart.


def test_odd_text_is_summed_without_a_catalog(site):
    site.archive.runs.upsert("run-a", error="\ud800", tool_calls=[tool('\ud800"\0', error="No")])
    [href] = [href for words, href in links(site.get("overview")).items() if "1 of 1" in words]
    assert runs_in(site.ask(href)) == ["run-a"]


def test_an_answer_from_the_index_says_so_and_leads_to_the_latest(site):
    pytest.importorskip("duckdb")
    site.archive.runs.upsert("run-old")
    site.archive.index()
    site.archive.runs.upsert("run-new")
    before = site.archive.stats()
    quick = site.get("overview")
    assert site.archive.stats().lists == before.lists
    assert "as of the index" in quick.text and runs_in(site.ask(links(quick)["Runs 1"]))
    fresh = site.ask(quick.link("Add what was written since"))
    assert "as of the index" not in fresh.text
    assert runs_in(site.ask(links(fresh)["Runs 2"])) == ["run-new", "run-old"]


def test_without_the_extra_an_indexed_archive_is_read(site, monkeypatch):
    pytest.importorskip("duckdb")
    site.archive.runs.upsert("run-a", tool_calls=[tool("pay", error="No")])
    site.archive.index()
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "s3store.catalog.sql", raising=False)
    front = site.get("overview")
    assert "pay 1 of 1 call" in links(front) and "as of the index" not in front.text


@pytest.mark.parametrize("many", ["runs", "scopes"])
def test_a_large_archive_costs_no_more_and_says_what_was_left_out(serve, monkeypatch, many):
    monkeypatch.setitem(LIMITS, "", Limit(runs=6, scopes=3))
    monkeypatch.setitem(LIMITS, "more", Limit(runs=10, scopes=5))
    costs = []
    for size in 15, 45:
        site = serve(archive := s3store.open("memory://"))
        for n in range(size):
            archive.scope("app", n if many == "scopes" else n % 2).runs.upsert(f"run-{n}")
        before = archive.stats()
        front = site.get("overview")
        costs.append(archive.stats().requests - before.requests)
        assert "only a first look" in front.text
        assert "only a part" in (front := site.ask(front.link("Read more runs"))).text
        assert f"Runs {size}" in links(whole := site.ask(front.link("Read them all")))
        assert "only a part" not in whole.text
    assert costs[1] <= costs[0] + 6  # A few scopes may have been read ahead.


def test_many_runs_come_in_pages(site):
    for n in range(60):
        site.archive.scope(n % 2).runs.upsert(f"run-{n}")
    first = site.ask(site.get("runs").link("Include the scopes inside"))
    pages = site.walk(site.ask(first.link("Read more runs")), "Next")
    assert [id for page in pages for id in runs_in(page)] == [f"run-{n}" for n in range(59, -1, -1)]


def test_damage_is_named_beside_the_charts(serve, tmp_path):
    for id in "sound", "broken":
        s3store.open(tmp_path).runs.upsert(id)
    (tmp_path / "heads/runs/broken").write_bytes(b"nothing")
    front = serve(s3store.open(tmp_path)).get("overview")
    assert "1 damaged record" in front.text and "Runs 1" in links(front)


def test_an_empty_archive_and_bad_addresses(site):
    assert "No runs in the last 7 days" in site.get("overview").text
    assert "No runs yet" in site.get("overview", period="all").text
    assert "are not empty" not in site.get("overview").text
    site.archive.scope("ann").conversations.append("c", "hi")
    assert "scopes inside this one are not empty" in site.get("overview").text
    for answer, cause in [
        (site.get("overview", period="soon"), "is not a period"),
        (site.get("overview", read="some"), "more or all"),
        (site.get("activity", start="soon"), "is not a time"),
        (site.get("activity", state="asleep"), "is not a state"),
        (site.get("activity", within="[1"), "a list in JSON"),
    ]:
        assert (answer.status, cause in answer.text) == (400, True)


def test_the_first_look_reaches_the_users_of_many_tenants(site):
    for tenant in range(12):
        site.archive.scope(tenant, "user").runs.upsert("run-a")
    assert "Runs 4" in links(site.get("overview"))
