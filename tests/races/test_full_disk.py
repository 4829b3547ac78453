"""The disk fills at each write of a workload in turn."""

import errno
import os
import random
import resource
import stat
from contextlib import contextmanager
from itertools import count

import pytest

import s3store
from tests.races.workers import PATIENT, Worker
from tests.support.proxy import Reply

LONG = random.Random(0).randbytes(100_000).hex()  # Sealed into a segment at once.

STEPS = [
    lambda archive: archive.conversations.append("c", LONG),
    lambda archive: archive.artifacts.put("c", "a", LONG),
    lambda archive: archive.runs.update("r", state="COMPLETE", data=LONG),
    lambda archive: archive.outputs.save("o", LONG),
    lambda archive: archive.stores.open("s").update(a=LONG, b=LONG),
]


def prepare(archive):
    archive.conversations.append("c", "old")
    archive.artifacts.put("c", "a", "old")
    archive.runs.save(s3store.Run(id="r", state="IN_PROGRESS", data="old"))
    archive.outputs.save("o", "old")
    archive.stores.open("s").update(a="old")


def steps_done(options, *scope):
    """How many steps a cold reader sees, each of which must be whole or absent."""
    archive = s3store.open(**options, **PATIENT).scope(*scope)
    runs = [(run.data, run.state) for run in archive.runs.iter()]
    observed = [
        ([m.data for m in archive.conversations.messages("c")], ["old"], ["old", LONG]),
        (archive.artifacts.get("c", "a").data.decode(), "old", LONG),
        (runs, [("old", "IN_PROGRESS")], [(LONG, "COMPLETE")]),
        (archive.outputs.get("o"), "old", LONG),
        (dict(archive.stores.open("s")), {"a": "old"}, {"a": LONG, "b": LONG}),
    ]
    done = [[before, after].index(now) for now, before, after in observed]
    assert done == sorted(done, reverse=True)
    return sum(done)


@pytest.fixture(params=["folder", "minio"])
def disk(request, tmp_path, monkeypatch):
    """An archive's options, and a block in which there is room for only so many writes."""
    if request.param == "minio":
        wire = request.getfixturevalue("minio_wire")

        def full_after(room):
            writes, full = count(), Reply(507, "XMinioStorageFull")
            return wire.faults(
                rule=lambda r: full if r.method == "PUT" and next(writes) >= room else None
            )

        return wire.options, full_after

    @contextmanager
    def full_after(room):
        writes, real = count(), os.fsync

        def fsync(descriptor):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            real(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            yield

    return {"url": str(tmp_path)}, full_after


def test_a_full_disk_is_a_clear_error_and_damages_nothing(disk):
    options, full_after = disk
    root, stopped_at = s3store.open(**options, **PATIENT), set()
    for room in count():
        archive, done = root.scope(room), 0
        prepare(archive)
        try:
            with full_after(room):
                for step in STEPS:
                    step(archive)
                    done += 1
            break
        except s3store.UnavailableError as error:
            assert "is full" in str(error) or "No space left" in str(error)
        assert steps_done(options, room) == done
        stopped_at.add(done)
        for step in STEPS[done:]:  # With room again, the same client carries on.
            step(archive)
        assert steps_done(options, room) == len(STEPS)
    assert stopped_at == set(range(len(STEPS)))


def write_past_the_limit(archive, pipe):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    for step in STEPS:
        with pytest.raises(s3store.UnavailableError, match="File too large"):
            step(archive)


def test_writes_that_the_kernel_cuts_short_leave_nothing(tmp_path):
    options = {"url": str(tmp_path)}
    prepare(s3store.open(**options))
    with Worker(write_past_the_limit, options) as worker:
        worker.receive()
    assert steps_done(options) == 0
    assert list(tmp_path.rglob("*.tmp")) == []
