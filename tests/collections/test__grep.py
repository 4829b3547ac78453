"""`outputs.grep` and `outputs.read_bytes`, against the same work done on the whole text."""

import random
import re
import shutil
import tracemalloc
from pathlib import Path

import pytest

import s3store
from s3store.collections import _grep, _text


@pytest.fixture
def outputs():
    return s3store.open("memory://").outputs


@pytest.mark.parametrize("seed", range(25))
def test_it_finds_what_a_search_of_each_line_finds(outputs, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(_text, "_BLOCK", rng.choice([97, 1000]))
    monkeypatch.setattr(_grep, "_MAX_REACH", rng.choice([200, 777]))
    lines = ["".join(rng.choices("ab é€😀", k=rng.randrange(12))) for _ in range(300)] + ["a"]
    text = "\n".join(lines) + rng.choice(["", "\n"])
    outputs.save("o", text)
    for pattern in "", "^$", "^a", "b$", "€.😀", r"a\s+b", "[^a]{4}", "nothing":
        context, limit = rng.randrange(3), rng.choice([None, 7])
        found, start = [], 0
        while start is not None:
            some = outputs.grep("o", pattern, context=context, limit=limit, start=start)
            found, start = found + some, some.next
        assert [(m.line, m.text, m.before, m.after) for m in found] == [
            (n, line, (*lines[max(n - context, 0) : n],), (*lines[n + 1 : n + 1 + context],))
            for n, line in enumerate(lines)
            if re.search(pattern, line)
        ]
        assert all(m.whole and text.encode()[m.start :].startswith(m.text.encode()) for m in found)


def test_a_long_line_gives_the_part_around_each_match(outputs, monkeypatch):
    monkeypatch.setattr(_grep, "_MAX_REACH", 1000)
    line = "".join(f"{'€' * (200 + n)}<{n}>" for n in range(100))
    outputs.save("o", f"first\n{line}\nlast\n")
    found = outputs.grep("o", r"<\d+>")
    assert [re.findall(r"<(\d+)>", m.text) for m in found] == [[str(n)] for n in range(100)]
    assert {(m.line, m.whole) for m in found} == {(1, False)}
    assert all(outputs.read_bytes("o", m.start).text.startswith(m.text) for m in found)
    assert outputs.grep("o", "€$") == [] and len(outputs.grep("o", "^€")) == 1
    first, last = outputs.grep("o", "first|last", context=1)
    assert (first.after, last.before) == (("€" * 166 + "…",), ("…" + "€" * 166 + "<99>",))


def test_the_time_limit_says_where_to_go_on(outputs, monkeypatch):
    monkeypatch.setattr(_grep, "_MAX_REACH", 1000)
    outputs.save("o", "hay\n" * 2000 + "needle\n")
    found, calls = outputs.grep("o", "needle", max_seconds=0), 1
    while not found:
        found, calls = outputs.grep("o", "needle", max_seconds=0, start=found.next), calls + 1
    assert calls > 5 and [match.line for match in found] == [2000]


def test_an_empty_output_has_nothing(outputs):
    outputs.save("o", "")
    assert outputs.grep("o", "") == [] and outputs.read_bytes("o").next is None


def test_a_piece_has_whole_characters_wherever_it_starts(outputs, monkeypatch):
    monkeypatch.setattr(_text, "_BLOCK", 5)
    text = "a€\n😀😀é\n\nb€€\n😀"
    outputs.save("o", text)
    starts = [len(text[:n].encode()) for n in range(len(text) + 1)]
    for start in range(starts[-1]):
        first = max(n for n, at in enumerate(starts) if at <= start)
        for size in 1, 2, 4, 7, 99:
            last = max(first + 1, *(n for n, at in enumerate(starts) if at <= starts[first] + size))
            piece = outputs.read_bytes("o", start, size)
            assert (piece.text, piece.start) == (text[first:last], starts[first])
            assert piece.next == (starts[last] if last < len(text) else None)
            assert piece.line == text[:first].count("\n")
    for n in range(6):
        rest = "".join(text.splitlines(keepends=True)[n:])
        assert outputs.read_bytes("o", offset=n).text == rest
        assert outputs.read_bytes("o", offset=n, size=1).text == rest[:1]
    assert outputs.read_bytes("o", 1, end=7).text == "€\n"


def test_memory_does_not_grow_with_a_line(outputs):
    outputs.save("o", "x" * 40_000_000 + "needle")
    outputs.grep("o", "x", limit=1)
    tracemalloc.start()
    try:
        [match] = outputs.grep("o", "needle")
        piece = outputs.read_bytes("o", match.start)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert piece.text == match.text == "x" * 100 + "needle" and peak < 10_000_000


def test_the_outputs_of_0_1_0(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "old")
    archive = s3store.open(tmp_path / "old")
    owners = [None, *(chat.id for chat in archive.conversations.iter())]
    infos = [info for id in owners for info in archive.outputs.iter(conversation_id=id)]
    assert {info.conversation_id is None for info in infos} == {True, False}
    for info in infos:
        owner = {"conversation_id": info.conversation_id}
        text = archive.outputs.get(info.id, **owner)
        piece = archive.outputs.read_bytes(info.id, info.size // 2, 10**7, **owner)
        assert piece.text == text.encode(errors="surrogatepass")[piece.start :].decode(
            errors="surrogatepass"
        )
        found = archive.outputs.grep(info.id, "^", limit=5, **owner)
        assert [match.line for match in found] == [*range(min(info.lines, 5))]
