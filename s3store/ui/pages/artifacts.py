"""Artifacts. None is ever served as a type that a browser would treat as a page of ours."""

import codecs
from pathlib import Path

from starlette.responses import Response

from s3store import ArtifactInfo, filenames
from s3store.ui import values
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import Visit

PREVIEW_MAX_BYTES = 16 * 2**20
# In an <img>, an SVG runs no script. Opened any other way, it is an attachment in a sandbox.
_IMAGES = {f"image/{kind}" for kind in ("avif", "bmp", "gif", "jpeg", "png", "svg+xml", "webp")}


def show(visit: Visit) -> Response:
    artifacts, place = visit.archive.artifacts, _place(visit)
    current = artifacts.info(*place)
    version = visit.number("version") or current.version
    info = current if version == current.version else artifacts.info(*place, version=version)
    fits, image, text = info.size <= PREVIEW_MAX_BYTES, _media_type(info) in _IMAGES, None
    if fits and not image:
        text = _text(artifacts.get(*place, version=version).data)
    return visit.render(
        "artifact",
        info=info,
        versions=[*current.previous_versions[-19:], current.version][::-1],
        fits=fits,
        image=image,
        text=text,
    )


def download(visit: Visit) -> Response:
    def fetch(path: Path) -> tuple[str, str]:
        version = visit.number("version") or None
        info = visit.archive.artifacts.get_file(*_place(visit), path, version=version)
        return info.filename, _media_type(info)

    return spooled(fetch)


def _place(visit: Visit) -> tuple[str, str]:
    return visit["conversation"], filenames.as_typed(visit["name"])


def _media_type(info: ArtifactInfo) -> str:
    declared = info.content_type.partition(";")[0].strip().lower()
    unsaid = declared in (filenames.BINARY, "text/plain")  # Writers' usual defaults.
    kind = filenames.content_type(info.filename) if unsaid else declared
    return kind if kind in _IMAGES else filenames.BINARY


def _text(data: bytes) -> str | None:
    """The start of the artifact, if it is UTF-8."""
    start = data[: values.PAGE]
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start, final=start == data)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text
