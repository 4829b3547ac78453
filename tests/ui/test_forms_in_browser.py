"""Double clicks and the Back button, in Chromium, with JavaScript and without."""

import time
from datetime import timedelta

import pytest

pytest.importorskip("playwright.sync_api")

from s3store import Run
from tests.ui.test_browser import browser, expect, follow, press  # noqa: F401


@pytest.fixture(params=[True, False], ids=["scripts", "no scripts"])
def page(browser, request):  # noqa: F811
    with browser.new_context(java_script_enabled=request.param) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


def double_click(page, name, gap=0.25):
    """Click twice on one spot, whatever the first click brings there."""
    button = page.get_by_role("button", name=name, exact=True).first
    button.hover()
    for count in 1, 2:
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        time.sleep(gap)


def test_double_clicks_release_one_hold_after_a_confirmation(site, page):
    for id in "abc":
        site.archive.runs.save(Run(id=id))
        site.archive.retention.hold("run", id)
    page.goto(site.address("holds"))
    double_click(page, "Release")
    expect(page.get_by_role("heading", name="Release the run a?")).to_be_visible()
    assert len(site.archive.retention.holds()) == 3
    double_click(page, "Release for good")
    expect(page.get_by_role("status")).to_have_text("Released the hold on the run a.")
    assert [hold.id for hold in site.archive.retention.holds()] == ["b", "c"]


def test_a_double_click_that_sends_a_form_twice_succeeds(site, page, monkeypatch):
    stores, sent = site.archive.stores, []
    create = stores.create
    monkeypatch.setattr(type(stores), "create", lambda _, name: (create(name), time.sleep(0.5))[0])
    page.on("request", lambda request: sent.append(request.method))
    page.goto(site.address("stores"))
    page.get_by_label("Name of a new store").fill("s")
    double_click(page, "Create store", gap=0.1)
    expect(page.get_by_role("status")).to_have_text("Created the store s.")
    assert sent.count("POST") == 2


def test_an_edit_that_back_brings_back_meets_a_conflict(site, page):
    store = site.archive.stores.open("s")
    store["k"] = 1
    page.goto(site.address("key", id="s", key="k"))
    page.get_by_label("Value").fill("2")
    follow(page, "Back to the store")
    store["k"] = 99
    page.go_back()
    expect(page.get_by_label("Value")).to_have_value("2")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened it")
    expect(page.get_by_label("Value")).to_have_value("2")
    assert store["k"] == 99


def test_a_second_click_cannot_answer_what_the_first_has_asked(site, page):
    def click_is_ignored(name):
        box = page.get_by_role("button", name=name, exact=True).bounding_box()
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        time.sleep(0.3)
        assert store["k"] == 99

    store = site.archive.stores.open("s")
    store["k"] = 1
    page.goto(site.address("key", id="s", key="k"))
    store["k"] = 99
    # Time stands still for the pages, so that each click below comes at once on any machine.
    (tools := page.context.new_cdp_session(page)).send("Animation.enable")
    tools.send("Animation.setPlaybackRate", {"playbackRate": 0})
    press(page, "Save")
    click_is_ignored("Save")
    page.goto(site.address("key", id="s", key="k"))
    page.get_by_role("button", name="Delete key").click()
    click_is_ignored("Delete for good")


@pytest.mark.parametrize("page", [True], indirect=True)
def test_the_cleanup_list_tells_the_form_above_it_where_a_record_is(site, page):
    (acme := site.archive.scope("Acme")).runs.save(Run(id="r", state="COMPLETE"))
    site.archive.retention.set(runs="0.001ms")
    page.goto(site.address("retention"))
    expect(page.locator("#cleanup")).to_contain_text("Acme")
    page.get_by_label("Kind of record").select_option("run")
    page.get_by_label("Id", exact=True).fill("r")
    press(page, "Hold")
    expect(page.get_by_role("status")).to_contain_text("The run r in the scope Acme is on hold.")
    assert [hold.id for hold in acme.retention.holds()] == ["r"]


def test_a_rows_button_is_in_sight_on_a_narrow_screen(site, page):
    runs = site.archive.scope("a tenant with a long name").runs
    runs.upsert("an-id-" * 12, state="COMPLETE")
    site.archive.retention.set(runs=timedelta(microseconds=1))
    site.archive.gc()
    page.set_viewport_size({"width": 360, "height": 900})
    page.goto(site.address("trash"))
    box = page.get_by_role("button", name="Restore", exact=True).bounding_box()
    assert box["x"] + box["width"] <= 360
