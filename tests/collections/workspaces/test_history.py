import random
from datetime import timedelta

import pytest

import s3store
from s3store import HeldError, NotFoundError
from tests.support.folders import stored_files


def packs(archive):
    archive._engine.runtime.drain()
    return [o for o in archive._engine.client.objects("objects/") if "/pack." in o.key]


@pytest.mark.parametrize("seed", range(3))
def test_every_snapshot_stays_what_it_was(options, archive, files, seed):
    rng, model, states = random.Random(seed), {}, {}
    for _ in range(60):
        path, choice = f"{rng.choice('ab')}/{rng.randrange(4)}", rng.random()
        if choice < 0.08 and states:
            keep = rng.randint(1, 12)
            assert files.prune(keep=keep) == max(len(states) - keep, 0)
            states = dict([*states.items()][-keep:])
        elif choice < 0.3 and path in model:
            del model[path]
            states[files.delete(path).id] = dict(model)
        else:
            model[path] = rng.randbytes(rng.choice([0, 10, 20_000, 40_000]))
            states[files.write(path, model[path]).id] = dict(model)
    with s3store.open(**options) as cold:
        files = cold.workspaces.open("c")
        assert {s.id: stored_files(files, s.id) for s in files.snapshots()} == states
    large = {data for state in states.values() for data in state.values() if len(data) == 40_000}
    assert len(packs(archive)) == len(large)
    assert archive.check().failures == []


def test_pruning_by_age_spares_the_young(files):
    for n in range(3):
        files.write("a", str(n))
    assert files.prune(older_than="1h") == files.prune(older_than="never") == 0
    assert files.prune(older_than=timedelta(microseconds=1), keep=2) == 1


def test_a_hold_keeps_every_version_and_lets_work_go_on(archive, files):
    first = files.write("a", data := random.Random(0).randbytes(40_000))
    archive.retention.hold("conversation", "c")
    files.write("a", "2")
    files.delete("a")
    with pytest.raises(HeldError):
        files.prune(keep=1)
    assert files.read("a", snapshot=first.id) == data
    archive.retention.release("conversation", "c")
    assert files.prune(keep=1) == 2
    assert packs(archive) == []
    with pytest.raises(NotFoundError):
        files.read("a", snapshot=first.id)
