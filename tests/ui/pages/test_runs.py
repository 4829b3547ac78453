import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

import s3store
from s3store import ModelCall, Plan, Run, ToolCall


def test_filters_read_what_people_type(site):
    site.archive.runs.save(Run(id="good", state="COMPLETE"))
    site.archive.runs.save(Run(id="bad", state="FAILED", error="timed out"))
    failed = site.get("runs", state="Failed", since=" 12 hours ")
    assert failed.link("bad") and not failed.link("good")
    assert "timed out" in failed.text
    assert "Nothing matches" in site.get("runs", since="2999-01-01").text
    assert site.get("runs", id=" bad ").headers["location"] == site.path("run", id="bad")


def test_failed_since_has_the_runs_that_started_earlier_and_says_so(site, monkeypatch):
    runs, client = site.archive.runs, site.archive._engine.client
    with monkeypatch.context() as patch:
        yesterday = client.now() - 86_400
        patch.setattr(type(client), "now", lambda _: yesterday)
        runs.upsert("long", state="IN_PROGRESS")
        runs.upsert("old", state="FAILED")
    runs.update("long", state="FAILED")
    runs.update("old", metadata={"seen": True})
    answer = site.get("runs", state="failed", since="12h")
    assert answer.link("long") and not answer.link("old")
    assert "Runs that failed since 12h, whenever they started" in answer.text


def test_a_timeline_has_model_calls_and_child_runs_in_order(site):
    def at(seconds):
        return {"started_at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)}

    runs = site.archive.runs
    site.archive.checkpoints.save("t", "k", {})
    asked = [ModelCall(model="big", input_tokens=1200, output_tokens=n, **at(n)) for n in (1, 9)]
    calls = [ToolCall(tool_name="delegate", **at(2))]
    runs.upsert("parent", conversation_id="t", model_calls=asked, tool_calls=calls)
    runs.upsert("child", name="helper", parent_id="parent", state="FAILED", error="No", **at(3))
    answer = site.get("run", id="parent")
    steps = re.findall(r"\d (Model big .*? out|Tool delegate|Run helper Failed)", answer.text)
    assert steps == [
        "Model big 1,200 in, 1 out",
        "Tool delegate",
        "Run helper Failed",
        "Model big 1,200 in, 9 out",
    ]
    assert "Its own tokens 2,400 in, 10 out" in answer.text
    assert site.ask(answer.link("Open this run")).link("parent") == site.path("run", id="parent")
    assert answer.link("t<") == site.path("thread", id="t")
    children, of_thread = site.ask(answer.link("1 child run")), site.ask(answer.link("its runs"))
    assert children.html.count('td class="id') == 1 and children.link("child")
    assert of_thread.link("parent") and not of_thread.link("child")
    site.archive.checkpoints.delete("t")
    assert "Conversation t not stored" in site.get("run", id="parent").text


def test_a_run_in_progress_has_news_when_a_call_is_added(site):
    def news(answer):
        stamp, poll = re.search(r'data-stamp="(.*?)" data-poll="(.*?)"', answer.html).groups()
        return site.ask(f"{poll.replace('&amp;', '&')}&seen={stamp}")

    runs = site.archive.runs
    runs.upsert("r", state="IN_PROGRESS", tool_calls=[ToolCall(tool_name="early")] * 60)
    first = site.get("run", id="r")
    assert news(first).status == 204
    runs.add_tool_call("r", ToolCall(tool_name="latest"))
    assert "61 Tool latest" in (second := news(first)).text
    runs.update("r", state="COMPLETE")
    assert "61 Tool latest" in (last := news(second)).text and "data-poll" not in last.html
    pages = site.walk(site.get("run", id="r"), "Later")
    assert [page.text.count("Tool early") for page in pages] == [50, 10]


def test_the_download_has_a_runs_values_and_whole_outputs(site):
    site.archive.runs.upsert("r", data={"step": 1})
    site.archive.runs.set_value("r", "draft", {"pages": [1, 2]})
    site.archive.outputs.save("out-0123456789abcdef@run:r", text := "line\n" * 5000)
    answer = site.get("run", id="r")
    whole = json.loads(site.ask(answer.link("Download JSON")).body)
    assert (whole["data"], whole["values"]) == ({"step": 1}, {"draft": {"pages": [1, 2]}})
    assert whole["outputs"] == {"out-0123456789abcdef@run:r": text}
    assert "pages [1, 2]" in site.ask(answer.link("<bdi>draft")).text


def test_a_long_traceback_shows_its_last_line_and_leads_to_all_of_it(site):
    frames = "".join(f'  File "a.py", line {n}, in f\n    f()\n' for n in range(6000))
    error = f"Traceback (most recent call last):\n{frames}KeyError: 'lost'"
    calls = {
        "tool_calls": [ToolCall(id="c", tool_name="t", error=error)],
        "model_calls": [ModelCall(id="c", error=error)],
    }
    site.archive.runs.upsert("r", state="FAILED", error=error, **calls)
    for page in "runs", "activity":
        assert "Failed KeyError: 'lost'" in site.get(page).text
    assert site.get("run", id="r").text.count("f() KeyError: 'lost'") == 3
    for page, query in ("run", {"id": "r"}), ("call", {"id": "c"}), ("model-call", {"id": "c"}):
        answer = site.get(page, run="r", **query)
        assert "f() KeyError: 'lost'" in answer.text and "line 3000," not in answer.text
        assert site.ask(answer.link("Show all")).text.count('File "a.py"') == 6000


@pytest.mark.slow
def test_a_page_about_a_large_run_takes_four_trips(serve, wire):
    writer, noise = s3store.open(**wire.options), random.Random(0)

    def large():
        return noise.randbytes(100_000).hex()

    writer.plans.save(Plan(id="p", data=large()))
    writer.conversations.append("c", large())
    for id in "r", "child":
        links = {"plan_id": "p", "conversation_id": "c"} if id == "r" else {"parent_id": "r"}
        tools = [ToolCall(id=n, tool_name="t", output=large()) for n in range(3)]
        models = [ModelCall(id="m", metadata={"more": large()})]
        writer.runs.upsert(id, data=large(), tool_calls=tools, model_calls=models, **links)
        writer.runs.set_value(id, "v", large())
    for page, query in [
        ("run", {"id": "r"}),
        ("saves", {"id": "r"}),
        ("call", {"run": "r", "id": 1}),
        ("run-value", {"run": "r", "name": "v"}),
    ]:
        site = serve(s3store.open(**wire.options))
        with wire.measure(quiet=0.3) as cost:
            assert site.get(page, **query).status == 200
        assert cost.trips <= 4, cost


def test_paging_keeps_the_filter(site):
    for n in range(120):
        site.archive.runs.save(Run(id=f"r{n}", state="FAILED" if n % 2 else "COMPLETE"))
    pages = site.walk(site.get("runs", state="failed"), "Older")
    assert [int(n) for page in pages for n in re.findall(r"\br(\d+)", page.text)] == [
        *range(119, 0, -2)
    ]


def test_a_run_shows_its_plan_and_error_and_leads_to_a_late_failure(site):
    site.archive.plans.save(Plan(id="p", query="Summarise Q3"))
    calls = [ToolCall(tool_name="fine", duration=0.25)] * 70 + [ToolCall(tool_name="x", error="No")]
    site.archive.runs.save(Run(id="r", plan_id="p", error="Gave up"), tool_calls=calls)
    answer = site.get("run", id="r")
    assert all(text in answer.text for text in ("Summarise Q3", "Gave up", "250 ms"))
    failed = site.ask(answer.link("1 failed"))
    assert "71 Tool x Failed No" in failed.text and "fine" not in failed.text
    assert len(json.loads(site.ask(answer.link("Download JSON")).body)["tool_calls"]) == 71
    site.archive.plans.delete("p")
    assert "There is no plan 'p'" in site.get("run", id="r").text


def test_a_run_shows_its_input_output_and_tokens(site):
    run = Run(id="r", input="Where is it?", output="In Köln")
    site.archive.runs.save(run, model_calls=[ModelCall(input_tokens=731)])
    answer = site.get("run", id="r")
    assert all(text in answer.text for text in ("Where is it?", "In Köln", "731"))
    assert len(json.loads(site.ask(answer.link("Download JSON")).body)["model_calls"]) == 1


@pytest.mark.parametrize("duration", [float("nan"), float("inf"), -1.0, 1e308])
def test_strange_times_do_not_break_the_timeline(site, duration):
    starts = datetime.min, datetime.max, None, None
    calls = [
        ToolCall(tool_name="t", id=n, started_at=start, duration=duration)
        for n, start in enumerate(starts)
    ]
    site.archive.runs.save(Run(id="r"), tool_calls=calls)
    answer = site.get("run", id="r")
    assert answer.status == 200 and "nan%" not in answer.html
    assert {site.get("call", run="r", id=n).status for n in range(4)} == {200}


def test_every_save_shows_what_it_changed(site):
    runs = site.archive.runs
    runs.save(Run(id="r"))
    runs.delete("r")
    runs.save(Run(id="r", data={"step": 0}))
    for step in range(1, 21):
        runs.update("r", data={"step": step})
    text = " ".join(page.text for page in site.walk(site.get("saves", id="r"), "Older"))
    assert re.findall(r"data.step changed (\d+) (\d+)", text) == [
        (str(n - 1), str(n)) for n in range(20, 0, -1)
    ]
    assert text.count("The first save") == 1


def test_a_huge_run_makes_a_small_page(site):
    text, many = "<" * 10**6, [*range(10**5)]
    call = ToolCall(tool_name=text, input=many, output=text, error=text, status=text, step=text)
    run = Run(id="r", data=[text, many], error=text, metadata={text: text})
    site.archive.runs.save(run, tool_calls=[call.model_copy(update={"id": "c"})])
    for answer in site.get("runs"), site.get("run", id="r"), site.get("call", run="r", id="c"):
        assert answer.status == 200 and len(answer.body) < 2 * 10**6


def test_a_burr_application_shows_its_actions(site):
    burr = pytest.importorskip("burr.core")
    from s3store.integrations.burr import ActionRecorder, BurrPersister

    @burr.action(reads=["n"], writes=["n"])
    def count_up(state):
        return {"made": "one"}, state.update(n=state["n"] + 1)

    builder = burr.ApplicationBuilder().with_actions(count_up).with_entrypoint("count_up")
    builder = builder.with_transitions(("count_up", "count_up")).with_identifiers(app_id="app")
    builder = builder.with_state(n=0).with_hooks(ActionRecorder(site.archive))
    app = builder.with_state_persister(BurrPersister(site.archive)).build()
    app.step()
    app.step()
    text = site.get("run", id="app").text
    assert all(part in text for part in ("Output made one", "reads", "def count_up(state)"))
    assert "n changed 1 2" in site.get("thread", id="app").text


def test_times_at_the_ends_of_the_calendar(site):
    ends = ["0001-01-01T00:00+05:00", "9999-12-31T23:59-05:00", "0001-01-01", "9999-12-31T23:59"]
    calls = [
        ToolCall(id=end, tool_name="t", started_at=datetime.fromisoformat(end)) for end in ends
    ]
    site.archive.runs.save(Run(id="r"), tool_calls=calls)
    assert site.get("run", id="r").status == 200
    for end in ends:
        assert site.get("call", run="r", id=end).status == 200
        assert {site.get(page, since=end).status for page in ("runs", "conversations")} == {200}
    assert "0001-01-01 00:00:00+05:00" in site.get("call", run="r", id=ends[0]).text
