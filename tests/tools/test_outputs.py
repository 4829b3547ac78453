import json
import random
import re

import pytest

import s3store
from s3store import OutputTools, Run
from s3store.collections import _text
from s3store.collections.outputs import cut_for_run
from s3store.readable import outputs_named_in
from tests.support.reading import NOTICE, read_back, refusal

ONE_LINE = json.dumps([{"id": n, "name": f"row {n} é"} for n in range(9000)], ensure_ascii=False)


@pytest.fixture
def archive():
    return s3store.open("memory://")


def follow(tools, preview, limit):
    reading = read_back(preview)
    try:
        arguments = next(reading)
        while True:
            result = tools.call("output_read", json.dumps(arguments))
            assert not result.is_error and len(result.output.encode()) <= limit
            arguments = reading.send(result.output)
    except StopIteration as done:
        return done.value


def test_the_notices_reach_all_of_one_long_line(archive):
    assert len(ONE_LINE) > 300_000
    cut = archive.outputs.truncate(ONE_LINE, conversation_id="c1")
    assert follow(OutputTools("c1", archive), cut.preview, 16_000) == ONE_LINE


@pytest.mark.parametrize("seed", range(40))
def test_the_notices_reach_every_character_once(archive, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(_text, "_BLOCK", rng.choice([101, 1000, 4099]))
    alphabet = rng.sample(["a", "\n", "\r\n", "é", "€", "😀", "\ud83d", "word " * 30, "\0"], 4)
    text = "".join(rng.choices(alphabet, k=rng.randrange(1100, 1500)))
    limits = {"max_lines": rng.choice([1, 2, 30, 9999]), "max_bytes": rng.randrange(120, 1000)}
    keep, room = rng.choice(["both", "head", "tail"]), rng.randrange(1000, 3000)
    cut = archive.outputs.truncate(text, keep=keep, conversation_id="c1", **limits)
    tools = OutputTools("c1", archive, max_bytes=room)
    assert follow(tools, cut.preview, room) == text.replace("\ud83d", "\ufffd")


def test_a_notice_of_0_1_0_leads_to_the_rest(archive):
    lines = [f"line {n}\n" for n in range(5000)]
    archive.outputs.save("o1", "".join(lines))
    old = "[Lines 101-4901 of 5000 left out. Read output 'o1' from offset 100.]"
    assert [*outputs_named_in(old)] == [("o1", 100)]
    tools = OutputTools("c1", archive, unowned=True)
    first = tools.call("output_read", {"id": "o1", "offset": 100})
    text = first.structured_output["text"]
    assert text.startswith("line 100\n")
    assert [*outputs_named_in(first.output)] == [("o1", 100 + text.count("\n"))]
    rest = archive.outputs.read_bytes("o1", int(NOTICE.search(first.output)["start"]), 10**6)
    assert text + rest.text == "".join(lines[100:])


def test_only_its_own_outputs_are_in_reach(archive):
    def of_run(id, conversation_id):
        archive.runs.save(Run(id=id, conversation_id=conversation_id))
        name = cut_for_run(archive.outputs, id, "x", 250)[1].id
        return archive.outputs.save(name, "secret").id

    archive.outputs.save("unowned", "secret")
    archive.outputs.save("theirs", "secret", conversation_id="c2")
    archive.scope("bob").outputs.save("bobs", "secret", conversation_id="c1")
    own, others = of_run("r1", "c1"), [of_run("r2", "c2"), of_run("r3", None)]
    others += ["theirs", "bobs", "../c2/theirs", own.replace("r1", "r9")]
    for unowned in False, True:
        call = OutputTools("c1", archive, unowned=unowned).call
        assert call("output_read", {"id": own}).output == "secret"
        assert call("output_read", {"id": "unowned"}).is_error is not unowned
        for id in others:
            for name, more in ("output_read", {}), ("output_grep", {"pattern": "s"}):
                result = call(name, {"id": id, **more})
                assert result.status == "not_found"
                assert result.output == refusal(id)


def test_grep_shows_each_line_once(archive):
    archive.outputs.save("o", "a\nb\nERR 1\nc\nerr 2\nd\ne\n", conversation_id="c1")
    call = OutputTools("c1", archive).call
    found = call("output_grep", {"id": "o", "pattern": "err", "context": 2.0, "ignore_case": True})
    assert found.output == "1- a\n2- b\n3 (start=4): ERR 1\n4- c\n5 (start=12): err 2\n6- d\n7- e"
    assert call("output_grep", {"id": "o", "pattern": ".", "literal": True}).output == (
        "Nothing matches."
    )
    assert "has 22 bytes" in call("output_read", {"id": "o", "start": "99"}).output


@pytest.mark.parametrize("separator", ["\n", " "])
def test_grep_is_bounded_and_goes_on_to_every_match(archive, separator):
    text = separator.join(f"{'€' * (n % 150)} item{n};" for n in range(400))
    archive.outputs.save("o", text, conversation_id="c1")
    tools, start, seen = OutputTools("c1", archive, max_bytes=2000), 0, set()
    while start is not None:
        arguments = {"id": "o", "pattern": r"item\d+;", "context": 99, "start": start}
        result = tools.call("output_grep", arguments)
        assert len(result.output.encode()) <= 2000
        for match in result.structured_output["matches"]:
            seen |= {*re.findall(r"item(\d+);", match["text"])}
        start = result.structured_output["next"]
        assert (start is None) != result.output.endswith(f"start={start}.]")
    assert seen == {*map(str, range(400))}


def test_a_pattern_that_would_backtrack_for_ever_is_searched_to_the_end(archive):
    archive.outputs.save("o", "a" * 300_000 + "!", conversation_id="c1")
    for pattern in r"(a+)+$", r"(a|aa)*b", r"^(.*a){20}x":
        result = OutputTools("c1", archive).call("output_grep", {"id": "o", "pattern": pattern})
        assert result.output == "Nothing matches."


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("output_read", {"start": -1}, "0 or more"),
        ("output_read", {"start": True}, "whole number"),
        ("output_read", {"start": 1.5}, "whole number"),
        ("output_read", {"start": 5, "end": 5}, "greater"),
        ("output_read", {"start": 1, "offset": 1}, "not both"),
        ("output_read", {"conversation_id": "c2"}, "Unknown argument"),
        ("output_grep", {}, "pattern is required"),
        ("output_grep", {"pattern": "(?=a)"}, "lookaround"),
        ("output_grep", {"pattern": "(" * 4000}, "not valid"),
        ("output_grep", {"pattern": "a\nb"}, "one line"),
        ("output_grep", {"pattern": "a" * 5000}, "at most"),
        ("output_grep", {"pattern": "[ab]{1000}" * 20}, "too large"),
    ],
)
def test_bad_arguments(archive, name, arguments, words):
    result = OutputTools("c1", archive).call(name, {"id": "o", **arguments})
    assert result.status == "invalid_arguments"
    assert words in result.output and len(result.output) < 1000


@pytest.mark.parametrize(
    ("slip", "hint", "mended"),
    [
        (r"error\|warn", "grep -E", {"pattern": "error|warn"}),
        (r"r\{2\}", "grep -E", {"pattern": "r{2}"}),
        (r"\<error\>", r"\b", {"pattern": r"\berror\b"}),
        (r"HOME\nnext", "span lines", {"pattern": "HOME$"}),
        ("er{,2}or", "{0,n}", {"pattern": "er{0,2}or"}),
        ("load(x)", "literal", {"literal": True}),
        ("$HOME", "literal", {"literal": True}),
    ],
)
def test_a_pattern_in_another_syntax_is_not_just_said_to_match_nothing(slip, hint, mended):
    archive = s3store.open("memory://")
    archive.outputs.save("log", "error in load(x) at $HOME\nnext\n", conversation_id="c")
    tools, arguments = OutputTools("c", archive), {"id": "log", "pattern": slip}
    assert hint in tools.call("output_grep", arguments).output
    assert tools.call("output_grep", arguments | mended).output.startswith("1 (start=0): error")
