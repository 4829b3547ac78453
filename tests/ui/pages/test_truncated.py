import json

import pytest

TEXT = "".join(f"row {n}\n" for n in range(1000))


def opened(site, **query):
    """The output's page that the last message's button leads to."""
    button = site.get("conversation", id="c", **query).link("Open the full output")
    return site.ask(site.ask(button).headers["location"])


@pytest.mark.parametrize("dump", [str, json.dumps, lambda value: str([str(value)])])
def test_an_output_opens_from_within_a_dict_that_became_text(site, dump):
    cut = site.archive.outputs.truncate(TEXT + '"', max_lines=5, conversation_id="c")
    output = dump({"log": cut.preview, "code": 0})
    item = {"type": "function_call_output", "call_id": "1", "output": output}
    site.archive.conversations.append("c", item)
    assert "row 100" in opened(site).text


@pytest.mark.parametrize("owner", ["c", None])
def test_an_output_opens_from_a_scope_further_in(serve, site, owner):
    cut = site.archive.outputs.truncate(TEXT, max_lines=5, conversation_id=owner)
    site.archive.scope("shop", "ann").conversations.append("c", cut.preview)
    assert "row 100" in opened(site, scope=["shop", "ann"]).text
    confined = serve(site.archive.scope("shop"))
    button = confined.get("conversation", id="c", scope="ann").link("Open the full output")
    assert confined.ask(button).status == 404


@pytest.mark.parametrize(
    "make",
    [
        lambda name: "".join(f"the {name}{n} went by\n" for n in range(9000)),
        lambda name: json.dumps([{"ü": f"{name}{n}"} for n in range(9000)], ensure_ascii=False),
        lambda name: "".join(f"2026-01-01 10:00:00 INFO {name}{n}\n" for n in range(9000)),
    ],
)
def test_an_output_that_harness_utils_shortened_without_a_name_opens(site, monkeypatch, make):
    harness = pytest.importorskip("harnessutils")
    from harnessutils.models.parts import ToolPart, ToolState

    from s3store.integrations.harness_utils import conversation_manager

    # Its tokenizer would download its data.
    monkeypatch.setattr("harnessutils.tokens.exact.count_tokens_fast", lambda text: len(text) // 4)
    manager = conversation_manager(site.archive)
    manager.create_conversation("c")
    _, short, _ = (
        manager.truncate_tool_output(make(name), "run") for name in ("ant", "bee", "cat")
    )
    assert "output_run" not in short
    part = ToolPart(tool="run", call_id="1", state=ToolState(status="completed", output=short))
    manager.add_message("c", harness.Message("m", "assistant", [part]))
    page = opened(site)
    assert "bee100" in page.text
    [mine] = [info.id for info in site.archive.outputs.iter() if info.id in page.text]
    site.archive.outputs.delete(mine)
    assert site.get("shortened", conversation="c", id="m", part=1).status == 404
