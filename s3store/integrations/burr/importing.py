"""Moving applications in from any of Burr's persisters."""

import os
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any, Unpack

from burr.core.persistence import AsyncBaseStateLoader, BaseStateLoader, SQLitePersister

from s3store import InvalidValueError
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Location, Options, Record, Target, awaited
from s3store.integrations.burr.persister import BurrPersister


def import_from(
    source: BaseStateLoader | AsyncBaseStateLoader | str | os.PathLike[str],
    archive: ArchiveLike = None,
    *,
    partitions: Iterable[str | None] | None = None,
    table: str = "burr_state",
    **options: Unpack[Options],
) -> ImportReport:
    """Import every step of a persister's applications, or of those in a database's `table`.

    A database is a SQLite file or a PostgreSQL URL. `partitions` narrows the import to those keys,
    with None for the default. It is needed unless the persister is in memory, or is sync and SQL.

    >>> from burr.core import State
    >>> from burr.core.persistence import InMemoryPersister
    >>> (old := InMemoryPersister()).save(None, "till", 0, "add", State({"total": 2}), "completed")
    >>> import_from(old, "memory://").counts
    {'thread': 1}
    """
    with Job(source, archive, **options) as job:
        location = job.location()
        persister: Any = _in_database(job, location, table) if location else source
        if not isinstance(persister, BaseStateLoader | AsyncBaseStateLoader):
            raise job.wrong_source("a persister, a path or a URL")
        keys = [partitions] if isinstance(partitions, str) else partitions
        default = getattr(persister, "PARTITION_KEY_DEFAULT", None)
        keys = _partitions(persister) if keys is None else [key or default for key in keys]
        return job.run(
            Record("thread", id, partial(_play, job, persister, key, id), (key,) if key else ())
            for key in dict.fromkeys(keys)
            for id in dict.fromkeys(job.wait(persister.list_app_ids(key)))  # type: ignore[arg-type]
        )


aimport_from = awaited(import_from)


def _in_database(job: Job, location: Location, table: str) -> Any:
    database = job.database(location, "psycopg2")
    database.tables("applications of Burr", table)
    if database.path:
        return SQLitePersister(database.path, table, connection=database.connection)
    from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister

    return PostgreSQLPersister(database.connection, table)


def _partitions(persister: Any) -> list[Any]:
    """The persister's partition keys, which Burr's interface does not list."""
    if isinstance(in_memory := getattr(persister, "_storage", None), dict):
        return [*in_memory]
    if isinstance(persister, BaseStateLoader) and hasattr(persister, "table_name"):
        with closing(vars(persister)["connection"].cursor()) as cursor:
            cursor.execute(f"SELECT DISTINCT partition_key FROM {persister.table_name}")
            return [key for (key,) in cursor.fetchall()]
    raise InvalidValueError(
        f"{type(persister).__name__} cannot list its partitions. Give partitions=, with None in "
        "it for the default one."
    )


def _play(job: Job, source: Any, key: str | None, id: str, target: Target) -> None:
    if (last := job.wait(source.load(key, id))) is None:
        return
    ours = BurrPersister(target.archive, serde_kwargs=getattr(source, "serde_kwargs", None))
    ours.load(key, id)  # So that a new step gets the last that was imported as its parent.
    is_saving = False
    for number in range(last["sequence_id"] + 1):
        if step := job.wait(source.load(key, id, number)):
            time, about = step["created_at"], (step["position"], step["status"])
            # The step that is saved last becomes the latest, so all that follow one are saved too.
            if is_saving := target.step([number, str(time)], about, time) or is_saving:
                target.at(time)
                ours.save(key, id, number, step["position"], step["state"], step["status"])
