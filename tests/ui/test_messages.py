import json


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
    assert "Tool call ls in x File image/png" in page and "A" * 100 not in page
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
