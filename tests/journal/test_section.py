import random

import pytest

from s3store.journal import blocks, compaction, section, segments
from tests.simulation.stage import Stage, journal


@pytest.mark.parametrize("seed", range(16))
def test_a_section_is_an_ordered_dict_through_seals_merges_and_purges(seed, monkeypatch):
    rng, stage, model = random.Random(seed), Stage(), {}
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", rng.choice([1, 200]))
    monkeypatch.setattr(compaction, "TAIL_ROWS", rng.choice([0, 2]))
    monkeypatch.setattr(compaction, "TIERS", ((200, 300, 3), (600, 900, 2)))
    monkeypatch.setattr(segments, "_FETCH_WHOLE", 0)
    monkeypatch.setattr(segments, "BLOCK_WEIGHT", rng.choice([1, 100, 10_000]))
    monkeypatch.setattr(section, "_LONG_GAP", 2)
    if seed % 2:  # Keys then share their hashes, and a guide often points at the wrong block.
        monkeypatch.setattr(blocks, "_hash", lambda key: ord(key[-1]) % 3 * blocks.MAX_BLOCKS)
    archive = stage.client(cache_bytes=rng.choice([0, 2**20]))

    def change(draft):
        draft.facts["created"] = 1.0
        draft["s"].last(1)
        for key, value in edits:
            draft["s"].put(key, value) if value else draft["s"].delete(key)

    def compare(view):
        section, items = view["s"], [*model.items()]
        assert [(row.key, row.value) for row in section.rows()] == items
        assert [(row.key, row.value) for row in section.first(3)] == items[:3]
        assert [(row.key, row.value) for row in section.last(3)] == items[-3:]
        assert {k: row.value for k in keys if (row := section.get(k))} == model
        assert len(section) == len(model)
        matches = [item for item in items if item[0].startswith("k1")]
        assert [(row.key, row.value) for row in view["s"].starting_with("k1")] == matches
        assert [(row.key, row.value) for row in view["s"].starting_with("k1", 0, 1)] == matches[:1]
        together = view["s"]
        together.look_up(keys)
        assert {k: row.value for k in keys if (row := together.get(k))} == model

    keys = [f"k{number}" for number in range(12)]
    for step in range(60):
        edits = [(key, rng.choice([b"", b"%d" % step])) for key in rng.choices(keys, k=3)]
        if model and rng.random() < 0.4:  # As from a queue or a stack.
            edits.insert(0, ([*model][rng.choice([0, 0, -1])], b""))
        journal(archive).commit(change)
        for key, value in edits:
            model.update({key: value}) if value else model.pop(key, None)
        if rng.random() < 0.05:
            stage.sweep(archive)
        journal(archive).read(compare)
