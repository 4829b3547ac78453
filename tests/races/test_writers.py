"""Processes that write to one record at once."""

from contextlib import suppress

import pytest

import s3store
from tests.races.workers import PATIENT, race
from tests.support.buckets import in_forks, open_client


def append_fifty(archive, writer, start):
    start()
    # Long enough that segments are sealed during the race.
    messages = ({"writer": writer, "n": n, "text": "x" * 1000} for n in range(50))
    return [archive.conversations.append("c", message).id for message in messages]


def test_every_append_lands_once_and_in_its_writers_order(lossy_options):
    acknowledged = race(append_fifty, lossy_options)

    messages = s3store.open(**lossy_options, **PATIENT).conversations.messages("c")
    assert [message.conversation_version for message in messages] == list(range(1, 401))
    for writer, ids in enumerate(acknowledged):
        own = [(m.data["n"], m.id) for m in messages if m.data["writer"] == writer]
        assert own == list(enumerate(ids))


def take_a_slot(archive, number, start):
    assert len(archive.artifacts.list("c")) == 195
    start()
    try:
        return archive.artifacts.put("c", f"racer{number}", f"body {number}").name
    except s3store.TooManyError:
        return None


def test_exactly_five_get_the_last_five_artifact_slots(shared_options):
    archive = s3store.open(**shared_options, **PATIENT)
    for n in range(195):
        archive.artifacts.put("c", f"early{n}", b"")

    winners = [name for name in race(take_a_slot, shared_options) if name]

    assert len(winners) == 5
    assert [info.name for info in archive.artifacts.list("c")][195:] == winners
    for name in winners:
        assert archive.artifacts.get("c", name).data == f"body {name[-1]}".encode()


def save_each_run(archive, number, start):
    runs = [archive.runs.get(id) for id in range(20)]
    start()
    won = []
    for run in runs:
        with suppress(s3store.ConflictError):
            archive.runs.save(run.model_copy(update={"state": "COMPLETE", "data": number}))
            won.append(run.id)
    return won


def test_one_of_two_saves_from_the_same_version_wins(lossy_options):
    archive = s3store.open(**lossy_options, **PATIENT)
    for id in range(20):
        archive.runs.save(s3store.Run(id=id))

    won = race(save_each_run, lossy_options, count=2)

    claimed = sorted((id, 2, number) for number, ids in enumerate(won) for id in ids)
    stored = sorted((run.id, run.version, run.data) for run in archive.runs.iter(state="COMPLETE"))
    assert claimed == stored
    assert len(stored) == 20
    assert not archive.runs.list(state="NOT_STARTED").items


def write_everything(archive, number, start):
    start()
    writes = [
        lambda: archive.conversations.append("c", "private"),
        lambda: archive.artifacts.put("c", "a", "private"),
        lambda: archive.outputs.save("o", "private"),
        lambda: archive.outputs.save("o", "private", conversation_id="c"),
        lambda: archive.runs.save(s3store.Run(id="r")),
        lambda: archive.plans.save(s3store.Plan(id="p")),
        lambda: archive.checkpoints.save("t", "k", "private"),
        lambda: archive.scope("ann").stores.open("s").update(key="private"),
        lambda: archive.runs.lease("r").__enter__(),
    ]
    for write in writes[number:] + writes[:number]:
        with pytest.raises(s3store.ConfigError, match="ignores conditional writes"):
            write()


def test_a_server_that_ignores_conditions_gets_no_user_data(minio_wire, minio_options):
    minio_wire.set(strip_conditions=True)

    race(write_everything, minio_wire.options, count=3)

    written = {request.path.rpartition("/")[2] for request in minio_wire.log if request.is_write}
    assert written == {"s3store.txt"}
    assert [entry.key for entry in open_client(minio_options).objects("")] == ["s3store.txt"]


def test_children_of_fork_read_the_right_bytes_and_write(shared_options):
    archive = s3store.open(**shared_options, **PATIENT)
    bodies = [bytes([n]) * 20_000 for n in range(5)]
    for n, body in enumerate(bodies):  # Leaves connections open and the cache warm.
        archive.artifacts.put("c", f"a{n}", body)

    def use(n):
        for _ in range(30):
            assert archive.artifacts.get("c", f"a{n}").data == bodies[n]
        archive.conversations.append("c", n)

    assert in_forks(4, use) == [0] * 4
    use(4)
    messages = archive.conversations.messages("c")
    assert sorted(message.data for message in messages) == [0, 1, 2, 3, 4]
    assert len({message.id for message in messages}) == 5
