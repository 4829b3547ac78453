"""The dashboard as people use it, in Chromium."""

import shutil
from urllib.parse import urlsplit

import pytest

import s3store
from s3store import ModelCall, NewMemory, Plan, Run, ToolCall, cli

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = """</title></textarea>"'><img id=intruder src=x onerror=alert(1)>{{7*7}}"""
ODD = "../a/b?c=d&e#f %2F+\r\n\0\ud83d"
SCRIPT = "<script>document.documentElement.id = 'ran'</script>"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs `chromium` on PATH")
    quiet = ["background-networking", "component-update", "gpu", "quic", "sync"]
    args = [f"--disable-{name}" for name in quiet]
    args.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=args)


@pytest.fixture
def page(browser):
    """Fails the test if a page asks another host, opens a dialog, or raises."""
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        hosts, faults, page = set(), [], context.new_page()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert (hosts, faults) == ({"127.0.0.1"}, [])


@pytest.fixture(scope="module")
def demo_archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert cli.main(["--url", str(folder), "demo"]) == 0
    return s3store.open(folder)


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def test_find_the_demos_failing_call_and_download_its_report(serve, demo_archive, page):
    [run] = demo_archive.runs.list()
    page.goto(serve(demo_archive).url)
    follow(page, "Runs")
    follow(page, "Complete")
    page.get_by_label("Since").fill("12 hours")
    press(page, "Filter")
    expect(page.get_by_role("link", name="Complete")).to_have_attribute("aria-current", "true")
    follow(page, run.id)
    follow(page, "1 failed")
    expect(page.locator(".call")).to_have_count(1)
    expect(page.locator(".call")).to_contain_text("read_file")
    expect(page.get_by_text("No such file or directory: TODO.txt")).to_be_visible()

    page.locator(".facts div", has_text="Conversation").get_by_role("link").first.click()
    follow(page, "report.md")
    report = demo_archive.artifacts.get(run.id, "report.md").data
    expect(page.locator(".markdown")).to_be_visible()
    follow(page, "Source")
    assert page.locator(".viewer li").all_text_contents() == report.decode().splitlines()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "report.md"
    assert download.value.path().read_bytes() == report


def test_a_truncated_output_opens_and_pages_in_place(site, page):
    text = "\n".join(f"row {n}" for n in range(1, 1001))
    cut = site.archive.outputs.truncate(text, max_lines=5, conversation_id="c")
    site.archive.conversations.append("c", {"role": "tool", "content": cut.preview})
    page.goto(address := site.address("conversation", id="c"))
    page.get_by_role("link", name="Open the full output").click()
    expect(page.locator(".message li.marked")).to_have_text("row 3")
    page.get_by_role("link", name="Later").click()
    expect(page.locator(".message li").last).to_have_text("row 1000")
    assert page.url == address


def test_make_edit_and_delete_a_store_and_meet_a_conflict(site, page):
    store = site.archive.stores.open("prices")
    page.goto(site.address("stores"))
    page.get_by_label("Name of a new store").fill("prices")
    press(page, "Create store")
    follow(page, "Add a key")
    page.get_by_label("Key").fill("tea")
    page.get_by_label("Value").fill("3")
    press(page, "Save")
    assert dict(store) == {"tea": 3}

    store["tea"] = 4
    page.get_by_label("Value").fill(typed := '\n{"small": 5,\n "large": 6}')
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed after you opened it")
    expect(page.get_by_label("Value")).to_have_value(typed)
    expect(page.locator("#stored")).to_contain_text("4")
    assert store["tea"] == 4
    press(page, "Save")
    assert store["tea"] == {"small": 5, "large": 6}

    page.get_by_role("button", name="Delete key").click()
    press(page, "Delete for good")
    assert dict(store) == {}
    page.get_by_role("button", name="Delete store").click()
    press(page, "Delete for good")
    assert not site.archive.stores.list().items


def test_a_run_is_reached_by_keyboard_alone(site, page):
    call = ToolCall(tool_name="search", output="found it")
    site.archive.runs.save(Run(id="r1"), tool_calls=[call])

    def tab_to(text):
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")  # The first stop skips the menu.
        for _ in range(30):
            page.keyboard.press("Tab")
            if text in page.evaluate("document.activeElement.textContent"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {text!r}")

    page.goto(site.address("runs"))
    tab_to("r1")
    page.wait_for_url("**/run?id=r1")
    tab_to("search")
    expect(page.get_by_text("found it")).to_be_visible()


def test_dark_follows_the_system(site, page):
    page.goto(site.url)
    for scheme, light in ("light", True), ("dark", False):
        page.emulate_media(color_scheme=scheme)
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(color.removeprefix("rgb(").partition(",")[0]) > 128) == light


def test_holds_space_and_the_preview_load_in_place(site, page):
    site.archive.runs.save(Run(id="r1", state="FAILED"))
    site.archive.retention.set(runs="1ms")
    page.goto(site.address("retention"))
    expect(page.locator("#space rect").first).to_be_visible()
    expect(page.locator("#cleanup")).to_contain_text("r1")
    page.get_by_label("Kind of record").select_option("run")
    page.get_by_label("Id", exact=True).fill("r1")
    press(page, "Hold")
    expect(page.locator("#cleanup")).to_contain_text("Nothing would be deleted")
    page.get_by_role("button", name="Release", exact=True).click()
    assert len(site.archive.retention.holds()) == 1
    press(page, "Release for good")
    assert site.archive.retention.holds() == []


def test_forms_keep_a_scope_and_key_of_any_text(site, page):
    store = site.archive.scope(ODD).stores.open(ODD)
    store.update({ODD: 1, "other": 1})
    page.goto(site.address("scopes"))
    with page.expect_navigation():
        page.locator("main").get_by_role("link", name="Stores").click()
    page.locator("tbody a").click()
    page.get_by_label("Keys that start with").fill("..")
    press(page, "Filter")
    page.locator("tbody a").click()
    page.get_by_label("Value").fill("2")
    press(page, "Save")
    assert dict(store) == {ODD: 2, "other": 1}


def fill_every_field(root, text):
    value = {text: [text, b"<\xff", float("nan")]}
    archive = root.scope(text)
    cut = archive.outputs.truncate(f"{text}\n" * 9, max_lines=3, conversation_id=text)
    archive.plans.save(Plan(id=text, query=text, data=value, metadata=value))
    words = dict.fromkeys(("id", "tool_name", "step", "error", "status"), text)
    call = ToolCall(**words, input=value, output=cut.preview, metadata=value)
    words = dict.fromkeys(("id", "plan_id", "conversation_id", "parent_id", "error", "name"), text)
    archive.runs.save(Run(**words, data=value, metadata=value), tool_calls=[call])
    asked = ModelCall(**dict.fromkeys(("id", "model", "provider", "error"), text), metadata=value)
    archive.runs.update(text, data={text: text}, state="FAILED", model_calls=[asked])
    archive.runs.set_value(text, text, value)
    parts = [text, value, {"type": text, text: text}, {"type": "artifact", "name": "a.html"}]
    parts.append({"type": "tool_call", "tool": text, "input": value})
    metadata = {"title": text, **value}
    archive.conversations.append(text, {"role": text, **value}, parts, id=text, metadata=metadata)
    archive.artifacts.put(text, "a.html", MARKUP, MARKUP, metadata=value)
    for content in MARKUP, f"{MARKUP}2":
        archive.workspaces.open(text).write(MARKUP.replace("/", ""), content)
    place = {"namespace": text, "metadata": value, "framework": text}
    archive.checkpoints.save(text, text, value, **place)
    archive.checkpoints.save(text, f"{text}2", {text: text}, parent=text, **place)
    archive.checkpoints.add_writes(text, text, value, namespace=text)
    archive.stores.open(text)[text] = {text: text}
    archive.retention.hold("store", text, text)
    archive.stores.open(text)[text] = [text]
    archive.memories.open(text).write([NewMemory([text.replace(".", "")], text, value)])
    archive.outputs.save(f"{text}2", text)
    archive.retention.set(outputs="0.001ms")
    archive.gc()
    archive.outputs.save(text, text)
    archive.retention.set(runs="1ms")


def test_markup_in_every_field_stays_text_on_every_page(site, page):
    from s3store.ui.pages import PAGES

    fill_every_field(site.archive, MARKUP + ODD)
    queue, seen, showed = (
        [site.address("scopes"), site.address("search", q="intruder")],
        set(),
        set(),
    )
    while queue:
        url = urlsplit(address := queue.pop())
        name = url.path.rpartition("/")[2]
        # One visit for each kind of link: a page's name with the names of its fields.
        kind = (name, *sorted(field.partition("=")[0] for field in url.query.split("&")))
        if kind in seen or name.endswith("-file") or "format" in kind:
            continue
        seen.add(kind)
        assert page.goto(address).status == 200, address
        expect(page.locator('[data-in-place="now"]')).to_have_count(0)
        assert page.locator("#intruder, main img").count() == 0, name
        if MARKUP[:50] in page.locator("main").text_content():
            showed.add(name)
        links = page.eval_on_selector_all(
            "a", "links => links.map(link => new URL(link.getAttribute('href'), location).href)"
        )
        queue += [link for link in links if "scope=" in link and "#" not in link]
    unseen = {name for name in PAGES.keys() - showed if not name.endswith("-file")}
    # The first four are seen inside other pages, and the last is a redirect.
    assert unseen == {"holds", "space", "cleanup", "file-diff", "shortened"}

    for name, field in ("run", "id"), ("runs", "since"), ("runs", "state"), ("scopes", "name"):
        page.goto(site.address(name, **{field: MARKUP}))
        assert page.locator("#intruder").count() == 0


@pytest.mark.parametrize("kind", ["text/html", "image/svg+xml"])
def test_an_artifact_never_runs(site, page, kind):
    content = f'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7">{SCRIPT}</svg>'
    site.archive.artifacts.put("c", "a", content, kind)
    page.goto(site.address("artifact", conversation="c", name="a"))
    if kind == "text/html":
        expect(page.locator(".viewer li")).to_have_text(content)
    else:
        expect(page.locator("main img")).to_have_js_property("naturalWidth", 7)
    with page.expect_download():
        page.get_by_role("link", name="Download").click()
    assert page.evaluate("document.documentElement.id") == ""


def test_another_sites_form_is_refused_even_with_the_token(site, serve, page):
    page.route(other := serve(site.archive).url, lambda route: route.fulfill(**content))
    form = f'<form method="post" action="{site.address("stores")}"><input name="name" value="s">'
    content = {"content_type": "text/html", "body": f"{form}<button>Send</button></form>"}
    page.goto(other)
    press(page, "Send")
    expect(page.locator("body")).to_contain_text("not sent from the dashboard's own pages")
    assert not site.archive.stores.list().items
