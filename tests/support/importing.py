"""The drill that every importer must pass."""

import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest

import s3store
from s3store.buckets.memory import MemoryBucket


class Killed(BaseException):
    """Like a kill, it gets past every handler of errors."""


def keys(archive):
    """Each object's key and ETag, but for the one on which writers test the server."""
    found = archive._engine.client.objects("")
    return {entry.key: entry.etag for entry in found if entry.key != "s3store.txt"}


def files(folder):
    """All that is in a folder, to show that an import leaves it alone."""
    paths = Path(folder).rglob("*")
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def killed_after_one_record(archive, run):
    swap, heads = MemoryBucket.swap, []

    def dying(bucket, key, data, etag):
        if "heads/" in key:
            heads.append(key)
            if heads[0] != key:
                raise Killed
        return swap(bucket, key, data, etag)

    with patch.object(MemoryBucket, "swap", dying):
        with pytest.raises(Killed):
            run()
        archive._engine.runtime._pool.shutdown()  # No write of the dead import may land later.
        archive._engine.runtime.reset()


def drill(source, import_from, old, new, records=lambda archive: archive.conversations):
    """Take an importer through a kill, more writes on both sides, and a delete.

    `old(id, text)` and `new(archive, id, text)` each have a real agent take a turn, on the source
    and on the archive. They return the texts of all the turns that it then knows of.
    """
    archive, ids = s3store.open("memory://"), ["grows", "both", "deleted"]

    def run(**options):
        return import_from(source, archive, **options)

    def updated(id):
        [found] = [record for record in records(archive).iter() if record.id == id]
        return found.updated_at

    began = datetime.fromtimestamp(time.time() - 1, UTC)  # Some sources keep whole seconds.
    for id in ids:
        old(id, "one")
        assert old(id, "two") == ["one", "two"]
    written = datetime.now(UTC)

    planned = run(dry_run=True)
    assert planned.ok and not keys(archive), planned
    killed_after_one_record(archive, run)
    assert len([key for key in keys(archive) if "heads/" in key]) == 1
    rest = run()
    assert (rest.failures, rest.unchanged) == ([], 1)
    assert sum(rest.counts.values()) + 1 == sum(planned.counts.values()) >= len(ids)
    assert all(began <= updated(id) <= written for id in ids)
    before = keys(archive)
    assert (run().counts, keys(archive)) == ({}, before)

    assert new(archive, "both", "here") == ["one", "two", "here"]
    records(archive).delete("deleted")
    again = run()
    assert (again.ok, again.counts, again.deleted) == (True, {}, 1)
    for id in ids:
        old(id, "three")
    again = run()
    assert ([failure.id for failure in again.failures], again.deleted) == (["both"], 1)
    assert "deleted" not in [record.id for record in records(archive).iter()]
    assert run(include_deleted=True).deleted == 0

    assert new(archive, "both", "last") == ["one", "two", "here", "last"]
    for id in ("grows", "deleted"):
        assert new(archive, id, "last") == ["one", "two", "three", "last"]
    assert archive.check(read_data=True).ok
    _through_the_trash(source, import_from, old, new)
    return archive


def _through_the_trash(source, import_from, old, new):
    """Let all that was imported expire, and have agents go on in each way that is left."""
    archive, earlier = s3store.open("memory://"), ["one", "two", "three"]
    assert import_from(source, archive).ok
    archive.retention.set(conversations="0.001ms", checkpoints="0.001ms")
    time.sleep(0.01)
    assert archive.gc().ok
    archive.retention.clear()

    old("grows", "four")
    report = import_from(source, archive)
    assert (report.failures, report.deleted) == ([], 2)
    assert new(archive, "grows", "last") == [*earlier, "four", "last"]

    assert new(archive, "both", "one") == ["one"]
    trashed = {item.id: item for item in archive.trash.list()}
    trash, kind = archive.scope(*trashed["both"].scope).trash, trashed["both"].kind
    trash.restore(kind, "both", new_id="moved")
    trash.restore(kind, "deleted")
    assert new(archive, "both", "two") == ["one", "two"]
    for id in ("moved", "deleted"):
        assert new(archive, id, "last") == [*earlier, "last"]
    assert archive.check(read_data=True).ok
