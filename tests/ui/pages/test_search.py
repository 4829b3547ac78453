import html
import re

import pytest

from s3store import ModelCall, Plan, ToolCall


def hits(answer):
    found = re.findall(r'(?s)<header>\s*<a href="([^"]*)">(.*?)</a>', answer.html)
    return {" ".join(re.sub(r"<[^>]*>", "", w).split()): html.unescape(href) for href, w in found}


def test_every_kind_of_hit_opens_where_it_matched(serve, archive):
    site, ann = serve(archive.scope("acme")), archive.scope("acme", "ann")
    text = "".join("the needle\n" if n == 1500 else f"hay {n}\n" for n in range(3000))
    said = [{"role": "user", "content": "needle" if n == 3 else "hay"} for n in range(200)]
    ann.conversations.extend("c", said)
    ann.outputs.save("owned", text, conversation_id="c")
    ann.outputs.save("loose", text)
    ann.checkpoints.save("t", "k", {"channel_values": {"messages": said}}, framework="langgraph")
    ann.artifacts.put("c", "notes.txt", text)
    ann.workspaces.open("c").write("a/b.txt", text)
    ann.plans.save(Plan(id="p", query="needle"))
    tools = [ToolCall(tool_name="t", output="needle" if n == 70 else "hay") for n in range(80)]
    ann.runs.upsert("r", input="needle", tool_calls=tools, model_calls=[ModelCall(error="needle")])
    ann.outputs.save("out-0123456789abcdef@run:r", text)
    archive.plans.save(Plan(id="outside", query="needle"))

    found = hits(site.get("search", q="Needle", scope="elsewhere"))
    assert sorted(found) == [
        "Artifact notes.txt in the conversation c, line 1,501",
        "File a/b.txt in the conversation c, line 1,501",
        "Message in the conversation c",
        "Message in the thread t",
        "Model call in the run r",
        "Output in the conversation c, line 1,501",
        "Output in the run r, line 1,501",
        "Output loose, line 1,501",
        "Plan p",
        "Run r",
        "Tool call in the run r",
    ]
    for words, href in found.items():
        opened = site.ask(href)
        assert (opened.status, "needle" in opened.text) == (200, True), words
    timeline = site.ask(found["Tool call in the run r"]).link("Show in the timeline")
    address, anchor = timeline.split("#")
    assert re.search(rf'id="{anchor}"[^>]* open>', site.ask(address).html)


def test_pages_keep_the_filters_and_mark_the_words(site):
    site.archive.scope("bob").conversations.append("other", "Müller")
    site.archive.scope("ann").plans.save(Plan(id="other", query="Müller"))
    site.archive.scope("ann").conversations.extend("c", [f"<b>Müller n{n}" for n in range(45)])
    first = site.get("search", q="muller", kind="message", only=1, scope="ann")
    pages = [*site.walk(first, "Older")]
    assert [n for page in pages for n in re.findall(r"\bn(\d+)", page.text)] == [
        str(n) for n in range(44, -1, -1)
    ]
    assert not any("other" in page.text for page in pages)
    assert "&lt;b&gt;<mark>Müller</mark> n44" in first.html


def test_a_scan_says_that_an_index_would_be_faster(site):
    site.archive.conversations.append("c", "needle")
    assert "s3store index" in site.get("search", q="needle").text
    pytest.importorskip("duckdb")
    site.archive.index()
    answer = site.get("search", q="needle")
    assert hits(answer) and "s3store index" not in answer.text


def test_the_box_is_on_every_page_and_takes_any_text(site):
    for page in "overview", "runs", "stores", "no/such/page":
        assert 'role="search"' in site.get(page).html
    assert "Type some words" in site.get("search").text
    assert "Nothing matches" in site.get("search", q='"(*\0\ud83d').text
    refused = site.get("search", q="kept", since="soon")
    assert (refused.status, refused.field("q")) == (400, "kept") and "not a time" in refused.text


def test_a_hit_in_the_middle_of_a_long_message_is_on_its_page(site):
    filler = "a b\n" * 10_000
    site.archive.conversations.append("c", {"role": "user", "content": f"{filler}zebra\n{filler}"})
    assert "zebra" not in site.get("conversation", id="c").text
    assert "zebra" in site.ask(site.get("search", q="zebra").link("Message in")).text


@pytest.mark.parametrize(
    ("said", "query", "marks"),
    [
        ("Søren in Łódź", "soren lodz", ["Søren", "Łódź"]),
        ("Cafe\u0301 and cafés", "cafe", ["Cafe\u0301"]),
        ("東京 and 京東", "東京", ["東京"]),
        ("order #4711, not order 5", '"order 4711" 4711', ["order #4711"]),
        ("\x1b[1mtest\x1b(B\x1b[0mfailed\x1b(Btwice", "failed twice", ["failed", "twice"]),
    ],
)
def test_what_made_a_hit_is_what_is_marked(site, said, query, marks):
    site.archive.conversations.append("c", said)
    page = site.get("search", q=query)
    assert re.findall("<mark>(.*?)</mark>", page.html) == marks and "\x1b" not in page.html
