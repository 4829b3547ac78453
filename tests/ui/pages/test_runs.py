import json
import re
from datetime import datetime

import pytest

from s3store import ModelCall, Plan, Run, ToolCall


def test_filters_read_what_people_type(site):
    site.archive.runs.save(Run(id="good", state="COMPLETE"))
    site.archive.runs.save(Run(id="bad", state="FAILED", error="timed out"))
    failed = site.get("runs", state="Failed", since=" 12 hours ")
    assert failed.link("bad") and not failed.link("good")
    assert "timed out" in failed.text
    assert "Nothing matches" in site.get("runs", since="2999-01-01").text
    assert site.get("runs", id=" bad ").headers["location"] == site.path("run", id="bad")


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
    assert "71 x Failed No" in failed.text and "fine" not in failed.text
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
