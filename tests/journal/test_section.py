import random

import pytest

from s3store.journal import compaction, segments
from tests.simulation.stage import Stage, journal


@pytest.mark.parametrize("seed", range(8))
def test_a_section_is_an_ordered_dict_through_seals_merges_and_purges(seed, monkeypatch):
    rng, stage, model = random.Random(seed), Stage(), {}
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", rng.choice([1, 200]))
    monkeypatch.setattr(compaction, "TAIL_ROWS", rng.choice([0, 2]))
    monkeypatch.setattr(compaction, "TIERS", ((200, 300, 3), (600, 900, 2)))
    monkeypatch.setattr(segments, "_FETCH_WHOLE", 0)
    archive = stage.client(cache_bytes=rng.choice([0, 2**20]))

    def change(draft):
        draft.facts["exists"] = True
        for key, value in edits:
            draft["s"].put(key, value) if value else draft["s"].delete(key)

    def compare(view):
        section, items = view["s"], [*model.items()]
        assert [(row.key, row.value) for row in section.rows()] == items
        assert [(row.key, row.value) for row in section.first(3)] == items[:3]
        assert [(row.key, row.value) for row in section.last(3)] == items[-3:]
        assert {k: row.value for k in keys if (row := section.get(k))} == model
        assert len(section) == len(model)

    keys = [f"k{number}" for number in range(12)]
    for step in range(60):
        edits = [(key, rng.choice([b"", b"%d" % step])) for key in rng.choices(keys, k=3)]
        journal(archive).commit(change)
        for key, value in edits:
            model.update({key: value}) if value else model.pop(key, None)
        if rng.random() < 0.05:
            stage.sweep(archive)
        journal(archive).read(compare)
