import pytest

from tests.support.stored import keys, zero


def test_hits_are_printed_with_their_places_and_the_way_to_more(cli, folder):
    ann = folder.scope("acme", "ann")
    ann.conversations.append("c1", "Order #4711 \x1b[31mis late", id="m1")
    ann.outputs.save("log", "one\norder 4711\n", conversation_id="c1")
    first = cli("search", '"order', '4711"', "-n", 1)
    assert first.out.split("  ", 1)[1] == (
        "scope acme/ann, conversation c1, output log, line 2\n  one order 4711\n"
    )
    assert "Run `s3store index`" in first.err
    second = cli(
        "search", "4711", "--cursor", first.err.split("--cursor ")[1].split("\n")[0].strip("'")
    )
    assert second.out.endswith("conversation c1, message m1\n  Order #4711 \\x1b[31mis late\n")
    found = cli("--scope", "acme", "search", "4711", "--kind", "message", "--json").json
    assert [(hit["scope"], hit["item"]) for hit in found["items"]] == [(["acme", "ann"], "m1")]
    assert (found["cursor"], found["damaged"], found["scanned"]) == (None, [], True)
    for nothing in ("4711", "--until", "1h"), ("--", "-->"), ("",):
        result = cli("search", *nothing)
        assert (result.status, result.out) == (0, "") and "Nothing was found" in result.err


def test_no_fresh_says_as_of_when_it_answers(cli, folder):
    pytest.importorskip("pyarrow")
    folder.conversations.append("c1", "early word")
    folder.index()
    folder.conversations.append("c2", "late word")
    stale, fresh = cli("search", "word", "--no-fresh"), cli("search", "word")
    assert "early" in stale.out and "late" not in stale.out and stale.err.startswith("As of 2")
    assert "early" in fresh.out and "late" in fresh.out and fresh.err == ""


def test_damage_is_named_after_the_hits(cli, folder):
    for id in "ab":
        folder.conversations.append(id, "word")
    zero(folder, keys(folder, "heads/conversations/a")[0])
    result = cli("search", "word")
    assert result.status == 1 and "conversation b" in result.out
    assert "heads/conversations/a" in result.err
