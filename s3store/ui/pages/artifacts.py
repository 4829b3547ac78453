"""An artifact, in any of its versions."""

from pathlib import Path

from starlette.responses import Response

from s3store import ArtifactInfo, NotFoundError, filenames
from s3store.readable import adk
from s3store.ui import previews
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import Visit


def show(visit: Visit) -> Response:
    """One version of an artifact, with a preview and the list of its other versions."""
    versions, number = _versions(visit)
    info = versions[number]
    visit.query["version"] = str(number)  # So that paging stays in it when a newer one is saved.
    return previews.render(
        visit,
        "artifact",
        _file(info),
        lambda: visit.archive.artifacts.get(*_owner_and_name(visit), version=info.version).data,
        info=info,
        number=number,
        versions=[*versions.items()][::-1],
    )


def download(visit: Visit) -> Response:
    """The bytes of one version."""
    versions, number = _versions(visit)
    info = versions[number]

    def fetch(path: Path) -> tuple[str, str]:
        visit.archive.artifacts.get_file(*_owner_and_name(visit), path, version=info.version)
        return info.filename, _file(info).served_as

    return spooled(fetch)


def _versions(visit: Visit) -> tuple[dict[int, ArtifactInfo], int]:
    """Each version by its number, and the number that the address names or else the latest.

    A file that ADK saved is numbered from 0, because that is how its session names the versions.
    """
    infos = visit.archive.artifacts.versions(*_owner_and_name(visit))
    is_adk = any(adk.is_file(info.metadata) for info in infos)
    versions = dict(enumerate(infos)) if is_adk else {info.version: info for info in infos}
    number = visit.number("version") if visit.query.get("version") else max(versions)
    if number not in versions:
        raise NotFoundError(
            f"The artifact {infos[-1].filename!r} has no version {number}. "
            f"Its latest is {max(versions)}."
        )
    return versions, number


def _owner_and_name(visit: Visit) -> tuple[str, str]:
    return visit["conversation"], filenames.as_typed(visit["name"])


def _file(info: ArtifactInfo) -> previews.File:
    return previews.File(info.filename, info.size, info.content_type)
