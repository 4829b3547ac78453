import os
from uuid import uuid4

import pytest

pytest.importorskip("deepagents")

from deepagents.backends import StoreBackend
from langgraph.store.memory import InMemoryStore

import s3store
from s3store.cli import main
from s3store.integrations.deepagents import aimport_from, import_from
from tests.support.folders import Link, fill, stored_files

FILES = {".env": b"1", "app/[id]/page.tsx": b"2", "logo.png": os.urandom(50_000), "empty": b""}


@pytest.fixture
def options():
    return {"url": f"memory://{uuid4().hex}"}


def test_a_second_run_adds_what_is_new_and_spares_work_done_here(archive, tmp_path):
    files = archive.workspaces.open("c")
    for path in FILES:
        os.utime(fill(tmp_path, {path: FILES[path]}) / path, (1.6e9, 1.6e9))
    fill(tmp_path, {"app/up": Link(".."), ".git/HEAD": b""})
    assert import_from(tmp_path, archive, "c", dry_run=True).counts == {"conversation": 1}
    assert files.snapshots() == []
    assert import_from(tmp_path, archive, "c").failures == []
    assert stored_files(files) == FILES
    assert files.info(".env").updated_at.year == 2020
    assert import_from(tmp_path, archive, "c").unchanged == 1

    files.write(".env", "here")
    files.delete("empty")
    fill(tmp_path, {".env": b"there", "logo.png": b"new"})
    [failure] = import_from(tmp_path, archive, "c").failures
    assert ".env" in failure.reason
    assert stored_files(files) == {".env": b"here", "app/[id]/page.tsx": b"2", "logo.png": b"new"}


async def test_any_backend_is_a_source(archive):
    old = StoreBackend(store=InMemoryStore(), namespace=lambda runtime: ("files",))
    old.upload_files([(f"/{path}", data) for path, data in FILES.items()])
    assert (await aimport_from(old, archive, "c")).failures == []
    assert stored_files(archive.workspaces.open("c")) == FILES
    with pytest.raises(s3store.InvalidValueError, match="backend"):
        import_from(object(), archive, "c")


def test_the_command(tmp_path):
    url, source = str(tmp_path / "archive"), str(fill(tmp_path / "old", FILES))
    assert main(["--url", url, "import", "deepagents", source]) == 2
    assert main(["--url", url, "import", "deepagents", source, "--conversation", "c"]) == 0
    assert stored_files(s3store.open(url).workspaces.open("c")) == FILES
