"""Random calls on our persister and on Burr's SQLite one give the same answers.

Where SQLite's is wrong, the reference is corrected in `Reference`, and nowhere else.
"""

import enum
import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

pytest.importorskip("burr")

from burr.core import ApplicationBuilder, State, default, expr
from burr.core.persistence import SQLitePersister

from s3store.integrations.burr import BurrPersister
from tests.integrations.burr.support import done, note

PARTITIONS = [None, "", "p", "P", "a/b", "..", " ", "é\n", 7, "7", 0, UUID(int=1).hex]
APP_IDS = ["a", "A", "a/b", "../a", " ", "季度", "%41", 7, "7", 0, "x" * 300]
SEQUENCE_IDS = [0, 1, 2, 3, 10, -1, "2", "02", 2.0, True, 2**62]


class Level(enum.IntEnum):
    HIGH = 3


class Tone(enum.StrEnum):
    DRY = "dry"


SCALARS = [
    *(None, True, 0, -0.0, 1.0, 2**70, float("nan"), float("inf"), "", "$tuple", "\ud800", "\0"),
    *(
        b"\xff",
        (1, 2),
        {1},
        Decimal("1.10"),
        datetime(2020, 1, 1, tzinfo=UTC),
        Level.HIGH,
        Tone.DRY,
    ),
    ["$tuple", 1],
]


def value(rng, depth=0):
    kind = rng.random() if depth < 3 else 0
    if kind < 0.6:
        return rng.choice(SCALARS)
    items = [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    keys = rng.sample(["", "a", "__private", "$dict", Tone.DRY, 1, None], len(items))
    return items if kind < 0.8 else dict(zip(keys, items, strict=True))


class Reference(SQLitePersister):
    """SQLite's persister, which here can save a step again and knows which save was the last.

    By itself it raises for a repeated step, takes the highest sequence id for the latest after a
    rewind, and orders applications by the second.
    """

    def __init__(self):
        super().__init__(":memory:")
        self.initialize()

    def save(self, partition_key, app_id, sequence_id, *rest):
        same = "partition_key = ? AND app_id = ? AND sequence_id = ?"
        key = ("" if partition_key is None else partition_key, app_id, sequence_id)
        self.connection.execute(f"DELETE FROM burr_state WHERE {same}", key)
        super().save(partition_key, app_id, sequence_id, *rest)

    def load(self, partition_key, app_id, sequence_id=None):
        if app_id is None:  # It ignores the sequence id then.
            app_id, sequence_id = next(iter(self.list_app_ids(partition_key)), "absent"), None
        if sequence_id is None:
            saves = self._saves(partition_key)
            sequence_id = next((step for id, step in saves if id == str(app_id)), None)
        return super().load(partition_key, app_id, sequence_id)

    def list_app_ids(self, partition_key):
        ids = list(dict.fromkeys(id for id, _ in self._saves(partition_key)))
        assert sorted(ids) == sorted(super().list_app_ids(partition_key))
        return ids

    def _saves(self, partition_key):
        return self.connection.execute(
            "SELECT app_id, sequence_id FROM burr_state "
            "WHERE partition_key = ? ORDER BY rowid DESC",
            ["" if partition_key is None else partition_key],
        )


def comparable(answer):
    """SQLite's JSON turns keys into strings and a step's time into its own format."""
    if not isinstance(answer, dict):
        return answer
    datetime.fromisoformat(answer["created_at"])
    return repr({**answer, "state": json.dumps(answer["state"].get_all()), "created_at": None})


@pytest.mark.parametrize("seed", range(20))
def test_calls_with_odd_values(memory, seed):
    rng, both = random.Random(seed), (BurrPersister(memory), Reference())
    partitions, app_ids = rng.sample(PARTITIONS, 3), rng.sample(APP_IDS, 3)
    for step in range(60):
        partition, app_id, at = map(rng.choice, (partitions, app_ids, SEQUENCE_IDS))
        state = State({key: value(rng) for key in rng.sample(["a", "", "__b"], rng.randrange(4))})
        position, status = rng.choice(["note", "", "é"]), rng.choice(["completed", "failed", ""])
        name, *arguments = rng.choice(
            [
                *[("save", partition, app_id, at, position, state, status)] * 4,
                ("load", partition, app_id, at),
                ("load", partition, app_id),
                ("load", partition, rng.choice([None, "", "never saved"]), rng.choice([None, at])),
                ("list_app_ids", partition),
            ]
        )
        ours, theirs = (comparable(getattr(each, name)(*arguments)) for each in both)
        assert ours == theirs, (step, name, arguments)


@pytest.mark.parametrize("seed", range(10))
def test_applications_that_fail_resume_rewind_and_fork(memory, seed):
    def story(persister):
        rng = random.Random(seed)
        for _ in range(12):
            app_id, at = rng.choice("ab"), rng.choice([None, None, 0, 1, 9])
            fork = {"fork_from_app_id": "a", "fork_from_sequence_id": at} if app_id == "b" else {}
            made = ApplicationBuilder().with_actions(note, done).with_state_persister(persister)
            made.with_transitions(
                ("note", "done", expr("len(notes) > 5")), ("note", "note", default)
            )
            made.with_identifiers(app_id=app_id, sequence_id=at, partition_key="p")
            app = made.initialize_from(persister, rng.random() < 0.8, {"notes": []}, "note", **fork)
            app = app.build()
            for _ in range(rng.randrange(4)):
                try:
                    app.step(rng.choice([{"text": "a"}, {"text": "fail"}, {"__refused": 1}, {}]))
                except ValueError as error:
                    yield str(error)
            yield app.state.get_all(), comparable(persister.load("p", app_id))

    assert list(story(BurrPersister(memory))) == list(story(Reference()))
