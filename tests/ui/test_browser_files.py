"""Paging through an output, and what a preview may load, in Chromium."""

import pytest

pytest.importorskip("playwright.sync_api")

import s3store
from tests.ui.test_browser import browser, expect, page  # noqa: F401

# ruff: noqa: F811


def test_the_buttons_stay_put_and_the_address_keeps_the_place(site, page):
    site.archive.outputs.save("o", "\n".join(f"row {n} {'x' * 2000}" for n in range(1, 601)))
    page.goto(site.address("output", id="o"))
    buttons, lines = page.locator(".viewer > header > .button"), page.locator(".viewer li")
    places = [button.bounding_box() for button in buttons.all()]
    for name, shown in ("Later", "150 to 298"), ("End", "452 to 600"), ("Earlier", "303 to 451"):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".viewer h2")).to_contain_text(f"Lines {shown}")
        expect(lines.first if name == "Later" else lines.last).to_be_in_viewport()
        assert [button.bounding_box() for button in buttons.all()] == places
    expect(page.get_by_role("link", name="Earlier")).to_be_focused()

    page.get_by_label("Number of a line").fill("351")
    page.keyboard.press("Enter")
    for _ in "in place", "reloaded":
        expect(page.locator("li.marked")).to_contain_text("row 351 ")
        expect(page.locator("li.marked")).to_be_in_viewport()
        page.reload()
    page.go_back()
    expect(page.locator(".viewer h2")).to_contain_text("Lines 303 to 451")


def test_a_page_that_fails_keeps_the_lines_and_offers_a_retry(serve, wire, page):
    site = serve(s3store.open(**wire.options, timeout=0))
    site.archive.outputs.save("o", "\n".join(f"row {n}" for n in range(1, 1001)))
    page.goto(site.address("output", id="o"))
    with wire.faults(errors={503: 1.0}):
        page.get_by_role("link", name="Later").click()
        expect(page.get_by_role("alert")).to_contain_text("503")
    page.route("**/output?*", lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Try again").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    expect(page.locator(".viewer li").first).to_have_text("row 1")
    page.get_by_role("link", name="Try again").click()
    expect(page.locator(".viewer li").first).to_have_text("row 501")


def test_markdown_runs_nothing_and_loads_nothing(site, page):
    """The fixture fails the test if another host is asked, or a dialog opens."""
    text = "# Report\n\n![a](http://example.invalid/a.png) <img src=x onerror=alert(1)>"
    site.archive.workspaces.open("c").write("report.md", text)
    page.goto(site.address("file", conversation="c", path="report.md"))
    expect(page.locator(".markdown h1")).to_have_text("Report")
    expect(page.locator(".markdown img")).to_have_count(0)
