"""Reading a long or a live conversation, in Chromium."""

import pytest

pytest.importorskip("playwright.sync_api")

from tests.ui.test_browser import browser, expect, follow, page, press  # noqa: F401

# ruff: noqa: F811


def test_reading_backwards_keeps_my_place(site, page):
    sent = site.archive.conversations.extend("c", [f"said {n + 1}" for n in range(1000)])
    page.goto(site.address("conversation", id="c"))
    expect(page.locator("#m1000")).to_be_in_viewport()
    follow(page, "Older")
    expect(page.locator("#m950")).to_be_in_viewport()
    expect(page.get_by_text("Messages 901 to 950 of 1,000")).to_be_in_viewport()

    page.evaluate("document.getElementById('m920').scrollIntoView()")
    page.wait_for_url("**#m920")
    with page.expect_navigation(url="**/message?*"):
        page.locator("#m921 time").click()
    site.archive.conversations.extend("c", ["later"] * 70)
    page.go_back()
    expect(page.locator("#m920")).to_be_in_viewport()

    page.get_by_label("Number of a message").fill("300")
    press(page, "Go")
    expect(page.locator("#m300")).to_be_in_viewport()
    page.goto(site.address("conversation", id="c", at=sent[499].id))
    expect(page.locator(".marked")).to_be_in_viewport()
    expect(page.locator(".marked")).to_contain_text("said 500")


def test_a_live_conversation_grows_and_leaves_what_i_opened(site, page):
    chats = site.archive.conversations
    chats.extend("c", [{"role": "user", "content": f"said {n}", "mood": n} for n in range(60)])
    page.goto(site.address("conversation", id="c"))
    page.locator("#m60 summary").click()
    chats.append("c", "news")
    expect(page.locator("#m61")).to_be_in_viewport()
    expect(page.locator("#m60 details")).to_have_attribute("open", "")

    page.evaluate("document.getElementById('m11').scrollIntoView()")
    chats.extend("c", ["more"] * 5)
    expect(page.locator(".place")).to_contain_text("11 to 66 of 66")
    expect(page.locator("#m11")).to_be_in_viewport()
    chats.delete("c")
    expect(page.locator(".live")).to_have_text("No longer stored")


def test_a_live_thread_shows_its_interrupt_and_then_the_answer(site, page):
    types = pytest.importorskip("langgraph.types")
    from tests.ui.graphs import T, ask, chain, says

    app = chain(site.archive, approve=lambda _: {"note": types.interrupt("Pay?")}, pay=says("Paid"))
    ask(app)
    page.goto(site.address("thread", id="t"))
    expect(page.locator("#status")).to_contain_text("Paused at approve")
    app.invoke(types.Command(resume="yes"), T)
    expect(page.locator("#m2")).to_contain_text("Paid")
    expect(page.locator("main")).not_to_contain_text("Paused")
