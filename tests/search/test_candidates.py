"""Indexes, built and merged, against sets of words."""

import io
import random
from itertools import islice

import pytest

from s3store import CorruptError
from s3store.runtime import Runtime
from s3store.search.candidates import newest_first
from s3store.search.terms import Entry, Index

terms_writer = pytest.importorskip("s3store.search.terms_writer", exc_type=ImportError)

ALWAYS = range(-(2**62), 2**62)
RUNTIME = Runtime()


def stored(write, reads=None):
    file = io.BytesIO()
    guide = write(file)

    def read(start, stop):
        if reads is not None:
            reads.append(stop - start)
        return file.getvalue()[start:stop]

    return Index("part", guide, read), guide, file.getvalue()


def writer_of(items):
    writer = terms_writer.TermsWriter()
    for entry, words in items:
        item = entry.time, [" ".join(words), " all"], []
        writer.add(terms_writer.Entries.of(entry.record, entry.slice, [item]))
    return writer


def some_items(seed, count, moments=10**15):
    draw = random.Random(seed)
    return [
        (
            Entry(draw.randrange(moments), f"r{draw.randrange(40)}", f"s{draw.randrange(3)}"),
            {"all", *(f"w{int(draw.paretovariate(0.4))}" for _ in range(12))},
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("moments", [3, 10**15])
def test_candidates_are_the_items_with_the_words_newest_first(monkeypatch, moments):
    monkeypatch.setattr(terms_writer, "_BLOCK_POSTINGS", 200)
    monkeypatch.setattr(terms_writer, "_BAND_POSTINGS", 3000)
    monkeypatch.setattr(terms_writer, "_BLOCK_ITEMS", 16)
    monkeypatch.setattr(terms_writer, "_ITEMS_AT_ONCE", 300)
    parts = [some_items(seed, count, moments) for seed, count in enumerate([900, 0, 1, 500])]
    indexes = [stored(writer_of(items).write)[0] for items in parts]
    sources = [terms_writer.Source(index, lambda record, _: record != "r7") for index in indexes]
    merged = stored(lambda file: terms_writer.merge(sources, file))[0]
    items = [item for part in parts for item in part]
    for typed in ["all", "w2", "w90", "w3 w7", "w30|w31 w1", "all w1 w2 w3 w4 w5", "absent all"]:
        wanted = [set(word.split("|")) for word in typed.split()]
        conditions = [[word.encode() for word in either] for either in wanted]
        for times in ALWAYS, range(moments // 3, moments * 2 // 3):
            having = (entry for entry, words in items if all(words & either for either in wanted))
            expected = sorted((entry for entry in having if entry.time in times), reverse=True)
            assert [*newest_first(RUNTIME, indexes, conditions, times, 5)] == expected
            kept = [entry for entry in expected if entry.record != "r7"]
            assert [*newest_first(RUNTIME, [merged], conditions, times, 5)] == kept


def test_a_merge_that_keeps_nothing_is_an_empty_index():
    source = terms_writer.Source(stored(writer_of(some_items(1, 9)).write)[0], lambda *_: False)
    empty = stored(lambda file: terms_writer.merge([source], file))[0]
    assert (empty.items, empty.postings) == (0, 0)


@pytest.mark.parametrize("moments", [1, 10**15])
def test_the_first_items_of_a_common_word_take_one_block(moments):
    reads = []
    index = stored(writer_of(some_items(1, 3000, moments)).write, reads)[0]
    assert len([*islice(newest_first(RUNTIME, [index], [[b"all"]], ALWAYS, 20), 20)]) == 20
    assert len(reads) == 2


def test_any_damage_to_an_index_is_noticed():
    _, guide, data = stored(writer_of(some_items(1, 5)).write)
    sound = [
        *newest_first(RUNTIME, [Index("k", guide, lambda a, b: data[a:b])], [[b"all"]], ALWAYS, 9)
    ]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(0, len(data), 7)]
    cases = [(guide, bad) for bad in (*flipped, data[:-1], b"")]
    cases += [(guide | bad, data) for bad in ({"seal": 1}, {"sizes": []}, {"items": "5"})]
    assert len(sound) == 5
    for guide, data in cases:
        with pytest.raises(CorruptError):
            index = Index("k", guide, lambda a, b, data=data: data[a:b])
            [*newest_first(RUNTIME, [index], [[b"all"]], ALWAYS, 9)]
