import errno
import os
import stat
import threading
from datetime import timedelta
from unittest.mock import patch

import pytest

import s3store
from s3store.buckets import disk, local
from s3store.buckets.disk import WORK
from s3store.buckets.local import STRIPES, LocalBucket
from s3store.errors import (
    AccessDeniedError,
    ConfigError,
    InvalidNameError,
    OutcomeUnknownError,
    UnavailableError,
)
from s3store.runtime import Runtime
from tests.support.buckets import BIG, in_forks


@pytest.fixture
def root(tmp_path):
    return tmp_path / "new" / "archive"


@pytest.fixture
def bucket(root):
    return LocalBucket(root)


def spy(monkeypatch, name, note=lambda argument: argument):
    seen, real = [], getattr(os, name)

    def call(argument, *rest, **options):
        seen.append(note(argument))
        return real(argument, *rest, **options)

    monkeypatch.setattr(os, name, call)
    return seen


def fail_fsync(monkeypatch, kind, number):
    def note(descriptor):
        if kind(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    spy(monkeypatch, "fsync", note)


def test_the_file_and_every_new_folder_are_synced(bucket, root, tmp_path, monkeypatch):
    synced = spy(monkeypatch, "fsync", lambda descriptor: os.fstat(descriptor).st_ino)
    bucket.swap("a/b/c", b"1", None)
    paths = [root / "a/b/c", root / "a/b", root / "a", root, root.parent, tmp_path]
    assert {path.stat().st_ino for path in paths} <= set(synced)


@pytest.mark.parametrize(
    ("number", "error"), [(errno.ENOSPC, UnavailableError), (errno.EACCES, AccessDeniedError)]
)
def test_a_failed_write_damages_nothing(bucket, monkeypatch, number, error):
    etag = bucket.swap("k", b"1", None)
    fail_fsync(monkeypatch, stat.S_ISREG, number)
    with pytest.raises(error, match=os.strerror(number)):
        bucket.swap("k", b"2", etag)
    assert bucket.get("k", limit=BIG) == (b"1", etag)
    assert bucket.unfinished() == []


def test_a_failure_after_the_rename_is_an_unknown_outcome(bucket, monkeypatch):
    etag = bucket.swap("k", b"1", None)
    fail_fsync(monkeypatch, stat.S_ISDIR, errno.ENOSPC)
    with pytest.raises(OutcomeUnknownError):
        bucket.swap("k", b"2", etag)


def test_a_killed_writer_leaves_only_something_to_sweep(bucket):
    def die(_):
        os.replace = lambda *_: os._exit(9)
        bucket.put("a/k", b"lost")

    assert in_forks(1, die) == [9]
    assert bucket.page("", folders=True) == ([], [], None)
    [left] = bucket.unfinished()
    bucket.abort_upload(left.key, left.upload)
    bucket.swap("a/k", b"1", None)
    assert bucket.unfinished() == []


def test_a_file_in_place_of_the_folder_is_not_an_empty_archive(tmp_path):
    (tmp_path / "file").touch()
    bucket = LocalBucket(tmp_path / "file")
    for call in (lambda: bucket.page(""), lambda: bucket.put("k", b""), bucket.unfinished):
        with pytest.raises(ConfigError):
            call()


@pytest.mark.parametrize("key", ["../x", "/x", "a//b", f"{WORK}/0.lock", "a\0"])
def test_keys_stay_inside(bucket, key):
    with pytest.raises(InvalidNameError):
        bucket.put(key, b"")


def test_emptied_folders_go_while_others_write_to_them(bucket, root):
    def churn(n):
        for _ in range(100):
            bucket.put(f"a/b/c/{n}", b"x")
            assert bucket.read(f"a/b/c/{n}", 0, 1) == b"x"
            assert bucket.delete([f"a/b/c/{n}"]) == {}

    assert in_forks(4, churn) == [0] * 4
    assert os.listdir(root) == [WORK]
    assert len(os.listdir(root / WORK)) <= STRIPES + 2  # The reserve has a lock too.


def test_a_fork_while_a_thread_holds_the_lock(bucket, monkeypatch):
    inside, forked, parent = threading.Event(), threading.Event(), os.getpid()
    spy(monkeypatch, "replace", lambda _: os.getpid() == parent and (inside.set(), forked.wait()))
    writer = threading.Thread(target=bucket.put, args=["k", b"parent"])
    writer.start()
    inside.wait()
    os.register_at_fork(after_in_parent=forked.set)
    assert in_forks(1, lambda _: bucket.put("k", b"child")) == [0]
    writer.join()
    assert bucket.get("k", limit=BIG).data == b"child"


def test_a_listing_reads_a_folder_once_and_stats_only_its_page(bucket, root, monkeypatch):
    (root / "d").mkdir(parents=True)
    for n in range(500):
        (root / "d" / f"{n:03}").touch()
    scans, stats = spy(monkeypatch, "scandir"), spy(monkeypatch, "stat")
    page = bucket.page("d/", after="d/100", limit=10)
    assert len(stats) == 10
    while page.token:
        page = bucket.page("d/", token=page.token, limit=10)
    assert (len(scans), len(stats)) == (1, 399)


def expire_all(archive):
    policy = s3store.Policy(conversations=timedelta(microseconds=1))
    with patch("s3store.upkeep.retention.nearest_policy", return_value=policy):
        assert archive.gc().counts["conversation"] > 10


@pytest.mark.parametrize(
    "free",
    [
        lambda archive: archive.conversations.delete("c0"),
        lambda archive: archive.artifacts.delete("c0", "a"),
        lambda archive: archive.outputs.delete("o"),
        lambda archive: archive.gc(min_age="0s"),
        lambda archive: archive.erase(),
        lambda archive: (expire_all(archive), archive.trash.empty()),
    ],
)
def test_a_full_disk_can_be_emptied(root, monkeypatch, free):
    def blocks():
        return sum(-(-path.stat().st_size // 4096) for path in root.rglob("*") if path.is_file())

    def write_file(path, data, mode="xb"):
        with lock:
            room = max(100 - blocks(), 0) * 4096
            modified = disk.write_file(path, data[:room], mode)
        if len(data) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return modified

    lock, archive = threading.Lock(), s3store.open(root)
    monkeypatch.setattr(local, "write_file", write_file)
    monkeypatch.setattr(Runtime, "start", lambda self, job: job)  # So that `blocks` sees no race.
    archive.outputs.save("o", os.urandom(20_000).hex())
    archive.artifacts.put("c0", "a", os.urandom(20_000))
    archive._engine.client.put(f"objects/conversations/orphan/a~0-{'0' * 16}", os.urandom(20_000))
    with pytest.raises(UnavailableError, match="No space"):
        for n in range(100):
            archive.conversations.append(n, "hi")
    assert blocks() == 100
    with s3store.open(root) as fresh:
        free(fresh)
    archive.conversations.append("new", "hi")
    assert archive.check(read_data=True).ok
