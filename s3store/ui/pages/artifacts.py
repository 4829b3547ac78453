"""Artifacts. None is ever served as a type that a browser would treat as a page of ours."""

import codecs
import mimetypes
from pathlib import Path

from starlette.responses import Response

from s3store import ArtifactInfo
from s3store.ui import values
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import Visit

PREVIEW_MAX_BYTES = 16 * 2**20
_BINARY = "application/octet-stream"
# In an <img>, an SVG runs no script. Opened any other way, it is an attachment in a sandbox.
_IMAGES = {f"image/{kind}" for kind in ("avif", "bmp", "gif", "jpeg", "png", "svg+xml", "webp")}


def show(visit: Visit) -> Response:
    artifacts, place = visit.archive.artifacts, (visit["conversation"], visit["name"])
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
    def fetch(path: Path) -> str:
        place, version = (visit["conversation"], visit["name"]), visit.number("version") or None
        return _media_type(visit.archive.artifacts.get_file(*place, path, version=version))

    return spooled(visit["name"].rpartition("/")[2], fetch)


def _media_type(info: ArtifactInfo) -> str:
    declared = info.content_type.partition(";")[0].strip().lower()
    unsaid = declared in (_BINARY, "text/plain")  # The defaults of `put` and of the artifact tools
    kind = mimetypes.guess_type(info.name)[0] if unsaid else declared
    return kind if kind in _IMAGES else _BINARY


def _text(data: bytes) -> str | None:
    """The start of the artifact, if it is UTF-8."""
    start = data[: values.PAGE]
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start, final=start == data)
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text
