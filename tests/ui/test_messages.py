import base64
import html
import json
import re

import pytest


def test_a_turn_shows_who_spoke_and_names_the_tool_of_a_result(site):
    call = {"type": "tool_use", "id": "1", "name": "ls", "input": {"in": "x"}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5000}}
    counts = {"input_tokens": 1200, "output_tokens": 3}
    reply = {"role": "assistant", "name": "clerk", "model": "m1", "usage": counts}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "No.", "is_error": True}
    site.archive.conversations.append("c", reply | {"content": [call, image]})
    site.archive.conversations.append("c", {"role": "user", "content": [result]}, id="m")
    page = site.get("conversation", id="c").text
    assert "assistant clerk m1 1,200 tokens in, 3 out" in page
    assert "Tool call ls in x" in page and "A" * 100 not in page
    assert "Error ls No." in site.get("message", conversation="c", id="m").text
    assert site.get("message", conversation="c", id="absent").status == 404


def test_other_shapes_are_shown_as_data(site):
    site.archive.conversations.extend("c", [{"order": 4711}, {"role": "r", "content": [{"a": 1}]}])
    page = site.get("conversation", id="c").text
    assert "Data order 4711" in page and "Data a 1" in page


def test_the_messages_of_a_snapshot_have_pages_too(site):
    snapshot = {"data": {"messages": [{"role": "user", "content": [{"text": "Hello"}]}]}}
    key = "session/scopes/agent/clerk/snapshots/snapshot_latest.json"
    site.archive.conversations.store("c")[key] = json.dumps(snapshot)
    assert "Hello" in site.get("conversation", id="c").text
    [message] = site.archive.readable("c")
    assert "Hello" in site.get("message", conversation="c", id=message.id).text
    assert "Hello" in site.get("message", conversation="c", id=message.id, format="json").html


PNG = b"\x89PNG\xfb\xff\xfe"
ENCODED = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"inline_data": {"mime_type": "image/png", "data": PNG}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
    ],
)
def test_an_image_is_shown_from_the_dashboard_itself(site, part):
    site.archive.conversations.append("c", {"role": "user", "content": [part]})
    [source] = re.findall(
        r'<img src="([^"]*message-file[^"]*)', site.get("conversation", id="c").html
    )
    answer = site.ask(html.unescape(source))
    assert (answer.body, answer.headers["content-type"]) == (PNG, "image/png")
    assert answer.headers["content-security-policy"].startswith("sandbox")


@pytest.mark.parametrize("url", ["https://example.com/a.png", f"data:text/html;base64,{ENCODED}"])
def test_an_address_or_another_type_is_not_loaded(site, url):
    part = {"type": "image_url", "image_url": {"url": url}}
    site.archive.conversations.append("c", {"role": "user", "content": [part]}, id="m")
    page = site.get("conversation", id="c")
    assert url in page.text and "<img" not in page.html.partition("<main")[2]
    assert site.get("message-file", conversation="c", id="m", part=0).status == 404


def test_a_long_turn_shows_its_answer_and_leads_to_every_part(site):
    state = {"status": "completed", "input": {}}
    parts = [
        {"type": "tool", "tool": "t", "state": state | {"output": f"out {n} " + "x" * 9000}}
        for n in range(70)
    ]
    answer = "The answer. " * 500
    site.archive.conversations.append(
        "c", {"role": "assistant"}, [*parts, {"type": "text", "text": answer}]
    )
    page = site.get("conversation", id="c")
    assert answer.strip() in page.text and "out 69" in page.text and "101 more parts" in page.text
    pages = site.walk(site.ask(page.link("Show all parts")), "Later parts")
    shown = [n for each in pages for n in re.findall(r"Tool result t out (\d+)", each.text)]
    assert shown == [*map(str, range(70))]
