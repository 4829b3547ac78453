"""The charts, the search box and a run in progress, in Chromium."""

import threading

import pytest

pytest.importorskip("playwright.sync_api")

from s3store import ModelCall, ToolCall
from tests.ui.test_browser import browser, expect, follow, page  # noqa: F401


def test_from_a_narrow_chart_to_a_live_run_and_a_search(site, page):  # noqa: F811
    pytest.importorskip("duckdb")
    runs = site.archive.scope("ann").runs
    site.archive.conversations.append("c", "hi")
    site.archive.index()
    runs.upsert("late", state="IN_PROGRESS", tool_calls=[ToolCall(tool_name="pay", output="paid")])

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.url)  # The index lacks the run, and the page catches up by itself.
    column = page.get_by_role("link", name="1 run from")
    column.focus()
    assert page.evaluate("document.getAnimations().length") == 0  # No link ignores a click.
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow(page, "late")

    page.locator(".call summary").click()
    asked = ModelCall(model="big", input_tokens=1200, duration=2)
    runs.update("late", state="COMPLETE", model_calls=[asked])
    expect(page.locator("#state")).to_have_text("Complete")
    expect(page.locator(".step-model summary")).to_contain_text("1,200 in")
    expect(page.get_by_text("paid")).to_be_visible()

    page.get_by_role("searchbox").fill("PAID")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow(page, "Tool call in the run late")
    expect(page.get_by_role("heading", level=1)).to_have_text("pay")


def test_reading_them_all_says_how_far_it_has_come(site, page, monkeypatch):  # noqa: F811
    from s3store.ui.activity import LIMITS, Limit, reading

    for effort in "", "more":
        monkeypatch.setitem(LIMITS, effort, Limit(runs=1, scopes=1))
    monkeypatch.setattr(reading, "_ROUND", 3)
    for n in range(5):
        site.archive.runs.upsert(f"run-{n}")
    seen, read_page = threading.Event(), reading.Reading._page

    def held(self, scope, cursor, limit):
        assert not cursor or seen.wait(30)
        return read_page(self, scope, cursor, limit)

    monkeypatch.setattr(reading.Reading, "_page", held)
    page.goto(site.url)
    page.get_by_role("link", name="Read them all").click()
    expect(page.get_by_text("Read 3 runs so far")).to_be_visible()
    seen.set()
    expect(page.get_by_role("link", name="5 runs from")).to_be_visible()
