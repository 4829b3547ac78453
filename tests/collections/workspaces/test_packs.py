"""What packing buys: requests, trips and bytes."""

import random

import pytest

import s3store
from tests.support.folders import describe, fill, stored_files
from tests.support.prose import prose


def cost(archive, work):
    before = archive.stats()
    work()
    archive._engine.runtime.drain()
    after = archive.stats()
    return after.requests - before.requests, after.bytes_received - before.bytes_received


@pytest.fixture
def project(tmp_path):
    sources = {f"src/part{n % 20}/module{n}.py": prose(n, 13_000).encode() for n in range(500)}
    return fill(tmp_path / "project", sources)


def test_500_files_take_a_few_requests(options, archive, files, project, tmp_path):
    assert cost(archive, lambda: files.snapshot(project))[0] < 10
    for work, most_bytes in (
        (lambda files: files.restore(tmp_path / "out"), 4_000_000),
        (lambda files: files.grep("absent"), 4_000_000),
        (lambda files: files.read("src/part7/module7.py"), 60_000),
        (lambda files: files.restore(project), 60_000),
    ):
        with s3store.open(**options) as cold:
            requests, received = cost(cold, lambda: work(cold.workspaces.open("c")))  # noqa: B023
        assert (requests < 10, received < most_bytes) == (True, True), (requests, received)
    assert describe(tmp_path / "out") == describe(project)


def test_a_small_write_is_one_request_and_many_are_read_in_a_few(options, archive, files):
    files.write("first", "")
    costs = [cost(archive, lambda: files.write(f"{n}", prose(n, 4000)))[0] for n in range(300)]  # noqa: B023
    assert sorted(costs)[270] == 1
    with s3store.open(**options) as cold:
        assert cost(cold, lambda: stored_files(cold.workspaces.open("c")))[0] <= 20


def test_a_snapshot_after_three_edits_takes_two_trips(wire, project):
    with s3store.open(**wire.options) as archive:
        files = archive.workspaces.open("c")
        files.snapshot(project)
        for extra in (b"# small", random.Random(0).randbytes(40_000), b"# small"):
            for path in sorted(project.glob("src/part1/*"))[:3]:
                path.write_bytes(path.read_bytes()[:13_000] + extra)
            sent = archive.stats().bytes_sent
            with wire.measure(quiet=0.5) as measured:
                assert files.snapshot(project).changed == 3
            trips = [request.trip for request in measured.log if "delete" not in request.query]
            assert max(trips) - min(trips) + 1 <= 2, measured
            assert archive.stats().bytes_sent - sent < 3 * (13_000 + len(extra)) + 40_000
