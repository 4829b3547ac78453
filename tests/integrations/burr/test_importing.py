import pytest

pytest.importorskip("burr")

from burr.core import State
from burr.core.persistence import AsyncInMemoryPersister, SQLitePersister

from s3store.integrations.burr import BurrPersister, aimport_from, import_from
from tests.integrations.burr.support import build, stored
from tests.support.importing import drill


def in_file(path, *table):
    return SQLitePersister(str(path), *table, connect_kwargs={"check_same_thread": False})


def turn(persister, id, text):
    (app := build(persister, id)).step({"text": text})
    return app.state["notes"]


def drill_on(source, persister):
    persister.initialize()
    archive = drill(
        source,
        import_from,
        lambda id, text: turn(persister, id, text),
        lambda archive, id, text: turn(BurrPersister(archive), id, text),
        lambda archive: archive.checkpoints,
    )
    assert [step.id for step in archive.checkpoints.lineage("grows")] == [*"3210"]


def test_the_drill_from_a_sqlite_file(tmp_path):
    drill_on(tmp_path / "old.db", in_file(tmp_path / "old.db"))


def test_the_drill_from_postgres_with_only_the_right_to_read(database):
    psycopg2 = pytest.importorskip("psycopg2")
    from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister

    class InDefaultPartition(PostgreSQLPersister):
        def save(self, partition_key, *args):
            super().save("", *args)  # Burr's table refuses the None that Burr passes.

    (connection := psycopg2.connect(database.url)).autocommit = True
    drill_on(database.reader, InDefaultPartition(connection))


def test_partitions_become_scopes_and_a_state_that_cannot_be_loaded_is_named(tmp_path, memory):
    (old := in_file(tmp_path / "old.db", "steps")).initialize()
    for key, notes in {"ann": ["a"], None: ["b"], "bob": [{"__burr_serde__": "lost"}]}.items():
        old.save(key, "app", 5, "note", State({"notes": notes}), "failed")
    [failure] = import_from(tmp_path / "old.db", memory, table="steps").failures
    assert (failure.scope, failure.id, "lost" in failure.reason) == (("bob",), "app", True)
    assert (stored(memory, partition_key="ann"), stored(memory)) == ("a", "b")
    assert BurrPersister(memory).load("ann", "app")["status"] == "failed"


async def test_an_async_persister(memory):
    old = AsyncInMemoryPersister()
    await old.save("ann", "app", 0, "note", State({"notes": ["a"]}), "completed")
    assert (await aimport_from(old, memory, partitions=["ann"])).counts == {"thread": 1}
    assert stored(memory, partition_key="ann") == "a"
