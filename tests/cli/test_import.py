import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from uuid import UUID

import pytest

from tests.support.importing import files


@pytest.fixture
def source(tmp_path):
    """A folder of Portia's, with three old plans."""
    return plans(tmp_path / "old", 3)


def plans(folder, count):
    folder.mkdir()
    for id in (f"plan-{UUID(int=n)}" for n in range(count)):
        (path := folder / f"{id}.json").write_text(
            json.dumps({"id": id, "plan_context": {"query": "q"}})
        )
        os.utime(path, (1e9, 1e9))
    return folder


def test_a_dry_run_an_import_and_what_a_second_leaves_out(cli, folder, source):
    folder.retention.set(plans="30d")
    planned = cli("import", "Portia", "old", "--dry-run").out
    assert planned.startswith("Would import 3 plans (") and "next gc takes 3 plans" in planned
    assert not folder.plans.list()
    assert cli("import", "portia", "old").out == planned.replace("Would import", "Imported")
    folder.plans.delete(f"plan-{UUID(int=0)}")
    (source / f"plan-{UUID(int=1)}.json").write_text("[]")
    again = cli("import", "portia", "old")
    assert "Nothing new in 1. Left out, as deleted here: 1" in again.out
    assert again.status == 1 and f"plan plan-{UUID(int=1)}: " in again.err
    found = cli("import", "portia", "old", "--include-deleted", "--json").json
    assert (found["ok"], found["counts"], found["deleted"]) == (False, {"plan": 1}, 0)
    assert cli("--scope", "acme", "import", "portia", "old").status == 1
    assert len(folder.scope("acme").plans.list()) == 2


def test_a_killed_import_is_finished_by_the_next(cli, folder, tmp_path):
    code = """if True:
        import os, signal
        from s3store.integrations.portia import import_from
        import_from("old", progress=lambda done, _: done == 5 and os.kill(os.getpid(), 9))
    """
    plans(tmp_path / "old", 40)
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    found = cli("import", "portia", "old", "--json").json
    assert found["unchanged"] >= 5 and found["unchanged"] + found["counts"]["plan"] == 40
    assert [plan.version for plan in folder.plans.find("q")] == [1] * 40


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["langraph", "old"], 2, "Did you mean langgraph?"),
        (["postgresql://u:hunter2@127.0.0.1/d", "langgraph"], 2, "KIND comes before SOURCE"),
        (["langgraph", "store", "postgresql://u:hunter2@127.0.0.1/d"], 2, "one KIND and one"),
        (["portia", "postgresql://u:hunter2@127.0.0.1/d"], 2, "must be the folder"),
        (["portia", "postgresq://u:hunter2@127.0.0.1/d"], 2, "names no source"),
        (["portia", "u:hunter2@127.0.0.1/d"], 1, "no file or folder"),
        (["portia", "olde"], 1, "no file or folder"),
        (["portia", "archive"], 1, "no plans or runs"),
        (["portia", "old", "--table", "t"], 2, "does not apply"),
        (["harness", "old"], 1, "harness-utils"),
    ],
)
def test_a_wrong_call_is_refused_and_shows_no_password(words, status, said, cli, folder, source):
    before, result = files(source.parent), cli("import", *words)
    assert (result.status, result.out) == (status, "")
    assert said in result.err and "hunter2" not in result.err
    assert files(source.parent) == before


@pytest.mark.parametrize(
    ("kind", "framework"),
    [("langgraph",) * 2, ("openai", "agents"), ("adk", "google.adk"), ("burr",) * 2],
)
def test_a_file_of_something_else_is_refused_and_left_alone(kind, framework, cli, folder, tmp_path):
    pytest.importorskip(framework)
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    (tmp_path / "notes.txt").write_text("Hello")
    before = files(tmp_path)
    assert "Its tables are: orders" in cli("import", kind, "other.db").err
    assert "not a SQLite database" in cli("import", kind, "notes.txt").err
    assert files(tmp_path) == before


def test_postgres_errors_name_the_cause_and_no_password(cli, folder, database):
    pytest.importorskip("langgraph")
    for url, said in {
        database.reader: "no table checkpoints",
        f"{database.reader}typo": "does not exist",
        database.reader.replace("hunter2", "hunter2%zz"): "percent-encoded",
    }.items():
        result = cli("import", "langgraph", url)
        assert result.status == 1 and said in result.err and "hunter2" not in result.err
