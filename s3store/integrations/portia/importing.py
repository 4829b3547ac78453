"""Moving plans, runs, outputs and end users in from Portia's disk storage. Needs no SDK.

Each of its files is the JSON of one model, which `PortiaStorage` can build that model from.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from s3store import ConfigError, InvalidValueError, NotFoundError
from s3store.archive import ArchiveLike
from s3store.importing import ImportReport, Job, Location, Options, Record, Target, awaited
from s3store.integrations.portia.records import Document, Records, user_store_name

_ID = "????????-????-????-????-????????????"


def import_from(
    source: Any, archive: ArchiveLike = None, **options: Unpack[Options]
) -> ImportReport:
    """Import a `DiskFileStorage`, or its folder, which is `.portia` by default."""
    with Job(source := getattr(source, "storage_dir", source), archive, **options) as job:
        location: Location | None = job.location()
        if location is None:
            raise job.wrong_source("a DiskFileStorage or a folder")
        folder = location.folder("Portia's disk storage")
        folder = folder / ".portia" if (folder / ".portia").is_dir() else folder
        if not any(any(folder.glob(f"{kind}-{_ID}.json")) for kind in ("plan", "prun")):
            raise ConfigError(f"{folder} has no plans or runs of Portia.")
        return job.run(_records(folder))


aimport_from = awaited(import_from)


def _records(folder: Path) -> Iterator[Record]:
    runs, plans, users = [], [], []
    for path in sorted(folder.rglob("*.json")):
        # The id of a user, like the name of an output, may have slashes.
        name, top = _name(path, folder), Path(path.relative_to(folder).parts[0])
        if top.match(f"prun-{_ID}.json"):
            runs.append(Record("run", name, partial(_run, path)))
        elif top.match(f"plan-{_ID}.json"):
            plans.append(Record("plan", name, partial(_plan, path)))
        elif not top.match(f"prun-{_ID}"):
            users.append(Record("reserved", user_store_name(name), partial(_user, path, name)))
    # Until a plan's runs are there, a gc would not know to keep it.
    return iter([*runs, *plans, *users])


def _plan(path: Path, target: Target) -> None:
    plan = _read(path, "id", path.stem)
    if target.state("plan", plan, os.path.getmtime(path)):
        Records(target.archive).save_plan(plan)


def _run(path: Path, target: Target) -> None:
    run, records = _read(path, "id", id := path.stem), Records(target.archive)
    with suppress(NotFoundError):
        records.run(id, dict)  # A save must follow a load of what it replaces.
    if target.state("run", run, os.path.getmtime(path)):
        records.save_run(run)

    def here(name: str) -> Any:
        with suppress(NotFoundError):
            return records.output(id, name)
        return None

    for file in sorted(path.with_suffix("").rglob("*.json")):
        name, output = _name(file, path.with_suffix("")), json.loads(file.read_bytes())
        if target.item(name, output, os.path.getmtime(file), partial(here, name)):
            records.save_output(id, name, output)


def _user(path: Path, id: str, target: Target) -> None:
    user, records = _read(path, "external_id", id), Records(target.archive)
    if target.item("user", user, os.path.getmtime(path), partial(records.end_user, id)):
        records.save_end_user(user)


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix().removesuffix(".json")


def _read(path: Path, field: str, id: str) -> Document:
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or document.get(field) != id:
        raise InvalidValueError(f"{path} is not a file of Portia: its {field} is not {id!r}.")
    return document
