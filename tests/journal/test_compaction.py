import random
from unittest.mock import patch

import pytest

from s3store import NewMessage
from s3store.errors import CorruptError
from s3store.journal import compaction, segments
from tests.simulation.stage import Stage, before, head, journal, script, texts


@pytest.fixture
def stage(monkeypatch):
    """Every commit seals, and every third segment brings a merge."""
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", 1)
    monkeypatch.setattr(compaction, "TAIL_ROWS", 0)
    monkeypatch.setattr(compaction, "TIERS", ((10_000, 10_000, 3),))
    return Stage()


def stored(stage):
    return {entry.key for entry in stage.objects()}


def referenced(archive):
    return {segment.name for segment in head(archive).sections["messages"].segments}


def test_a_merge_keeps_every_row_and_deletes_what_it_replaced(stage):
    archive = stage.client()
    for number in range(9):
        archive.conversations.append("c", number)
    assert texts(stage.client()) == [*range(9)]
    assert len(stored(stage)) == 1
    assert stored(stage) == referenced(archive)


def test_a_merge_that_loses_its_race_deletes_only_what_it_wrote(stage):
    ann, bob = stage.client(), stage.client()
    ann.conversations.append("c", 0)
    ann.conversations.append("c", 1)
    script(ann, "swap", before(lambda: bob.retention.hold("conversation", "c")))
    script(ann, "get", before(lambda: seen.extend(texts(stage.client()))))
    seen = []
    ann.conversations.append("c", 2)
    assert (seen, texts(stage.client())) == ([0, 1], [0, 1, 2])
    assert stored(stage) == referenced(ann)


def test_a_sweep_purges_deleted_rows_which_never_come_back(stage):
    archive = stage.client()
    archive.conversations.extend("c", ["kept", "secret"])
    archive.conversations.pop("c")
    assert stage.sweep(archive).dirty
    [segment] = head(archive).sections["messages"].segments
    assert (segment.rows, stored(stage)) == (1, {segment.name})
    assert texts(stage.client()) == ["kept"]
    assert not stage.sweep(archive).dirty


def test_a_lost_segment_does_not_stop_new_writes(stage):
    stage.client().conversations.append("c", 0)
    [lost] = stored(stage)
    stage.server.delete([lost])
    archive = stage.client()
    for number in range(1, 6):
        archive.conversations.append("c", number)
    assert [m.data for m in archive.conversations.messages("c", last=2)] == [4, 5]
    with pytest.raises(CorruptError, match=lost):
        texts(archive)


def test_a_purge_that_loses_races_uploads_its_segments_once(stage):
    sweeper, chats = stage.client(), stage.client().conversations
    ids = [m.id for m in chats.extend("c", [random.Random(n).randbytes(1000) for n in range(100)])]
    chats.pop("c", ids.pop(50))
    size = sum(entry.size for entry in stage.objects())
    script(sweeper, "swap", *[before(lambda n=n: chats.pop("c", ids.pop(n))) for n in (70, 20, 0)])
    assert stage.sweep(sweeper).dirty
    assert sweeper.stats().conflicts == 3
    assert sweeper.stats().bytes_sent < 1.2 * size
    assert [message.id for message in stage.client().conversations.messages("c")] == ids
    assert stored(stage) == referenced(sweeper)


@pytest.mark.parametrize("seed", range(30))
def test_rewrites_that_are_used_again_lose_no_row_and_bring_none_back(seed, monkeypatch):
    """A change loses race after race, and on each attempt it does something else."""
    dice, stage, model = random.Random(seed), Stage(), {}
    monkeypatch.setattr(compaction, "INLINE_WEIGHT", dice.choice([1, 100, 200]))
    monkeypatch.setattr(compaction, "TAIL_ROWS", dice.choice([0, 2]))
    monkeypatch.setattr(compaction, "TIERS", ((200, 300, 3), (600, 900, 3)))
    monkeypatch.setattr(compaction, "DEAD_WEIGHT", dice.choice([100, 10_000]))
    monkeypatch.setattr(segments, "BLOCK_WEIGHT", 100)
    ann, bob = stage.client(), stage.client()

    def commit(archive, purge=False):
        def change(draft):
            draft.facts["created"], draft.wants_purge = dice.random(), purge
            keys = [f"k{dice.randrange(25)}" for _ in range(dice.choice([0, 1, 1, 4]))]
            edits = [(key, dice.choice([b"", b"1", b"%d" % dice.randrange(99)])) for key in keys]
            edits += [(row.key, b"") for row in draft["s"].first(dice.random() < 0.2)]
            for key, value in edits:
                draft["s"].put(key, value) if value else draft["s"].delete(key)
            if dice.random() < 0.03:
                draft.fence()
            return edits

        for key, value in journal(archive).commit(change):
            model.update({key: value}) if value else model.pop(key, None)

    def compare(view):
        section, contents = view["s"], view.head.sections["s"]
        assert [(row.key, row.value) for row in section.rows()] == [*model.items()]
        assert {key for n in range(25) if section.find(key := f"k{n}")} == model.keys()
        sealed = [row for row in section.rows() if row.position not in contents.inline.rows]
        weight = sum(segment.weight for segment in contents.segments)
        assert weight - contents.dead == sum(row.weight for row in sealed)
        return view.references()

    for _ in range(15):
        commit(bob)
    for _ in range(8):
        script(ann, "swap", *[before(lambda: commit(bob))] * dice.randrange(5))
        commit(ann, purge=dice.random() < 0.6)
        objects = {key for key in stored(stage) if key.startswith("objects/")}
        assert journal(stage.client()).read(compare) == objects


@pytest.mark.parametrize("rest", ["c", ""], ids=["in its gap", "in a segment that it drops"])
def test_a_merge_that_is_used_again_has_the_deletions_that_its_first_attempt_could_spare(
    stage, rest
):
    ann, bob = stage.client(), stage.client()
    ann.conversations.extend("c", [NewMessage(id * 5000, id=id) for id in "ab" + rest])
    with patch.object(compaction, "INLINE_WEIGHT", 1000):
        ann.conversations.pop("c", "b")
    ann.conversations.append("c", "d")
    ann.conversations.append("c", "e")
    first_attempt = iter([True])

    def change(draft):
        if next(first_attempt, False):
            draft["messages"].delete("a")  # The gap from 0 then covers the deletion of "b".
        draft["messages"].append("again", draft["messages"].last(1)[0].value)

    with patch.object(compaction, "TIERS", ((1000, 10_000, 2),)):
        script(ann, "swap", before(lambda: bob.retention.hold("conversation", "c")))
        journal(ann).commit(change)
    assert [text[0] for text in texts(stage.client())] == [*f"a{rest}dee"]
