"""Previews of an artifact or a workspace's file: as an image, a table, a document or lines.

No file is ever served with a type that a browser would run as one of the dashboard's pages.
"""

import codecs
from collections.abc import Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from s3store import filenames
from s3store.ui import lines, values
from s3store.ui.previews import markdown, pdf, table
from s3store.ui.rendering import templates
from s3store.ui.visit import Visit, attachment

MAX_BYTES = 16 * 2**20
# For a link that drops every field which says what part of a file is shown.
templates.globals["NO_PLACE"] = dict.fromkeys([*lines.PLACE, "page", "row"])

# In an <img>, an SVG runs no script. Opened any other way, it is an attachment in a sandbox.
_SVG = "image/svg+xml"
IMAGES = {_SVG, *(f"image/{kind}" for kind in ("avif", "bmp", "gif", "jpeg", "png", "webp"))}
_KINDS = dict.fromkeys(IMAGES, "image") | {
    "application/pdf": "pdf",
    "text/csv": "table",
    "text/tab-separated-values": "table",
    "text/markdown": "markdown",
    "text/x-markdown": "markdown",
}


class File(NamedTuple):
    """What is known of a file before its bytes are read."""

    name: str
    size: int
    declared: str = filenames.BINARY
    """The type that its writer gave."""

    @property
    def media_type(self) -> str:
        """The declared type, or the one that the name implies if none was really declared."""
        declared = self.declared.partition(";")[0].strip().lower()
        unsaid = declared in (filenames.BINARY, "text/plain")  # Writers' usual defaults.
        return filenames.content_type(self.name).partition(";")[0] if unsaid else declared

    @property
    def served_as(self) -> str:
        """The type of its download."""
        return self.media_type if self.media_type in IMAGES else filenames.BINARY


class Preview(NamedTuple):
    """What `preview.html` shows."""

    kind: str
    content: Any = None
    has_source: bool = False
    """Whether the file can be shown both as what it is and as lines."""


def render(
    visit: Visit, template: str, file: File, read: Callable[[], bytes], **context: Any
) -> Response:
    """The file's page, or else the picture of a PDF's page that the address asks for."""
    if visit.query.get("format") == "png" and file.size <= MAX_BYTES:
        picture = pdf.picture(read(), visit.number("page") or 1)
        return Response(picture, headers=attachment("page.png"), media_type="image/png")
    return visit.render(template, file=file, preview=_preview(visit, file, read), **context)


def is_text(data: bytes) -> bool:
    """Whether the start of the data is UTF-8 without a NUL."""
    start = data[: values.PAGE]
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=start == data)
    except UnicodeDecodeError:
        return False
    return b"\0" not in start


def _preview(visit: Visit, file: File, read: Callable[[], bytes]) -> Preview:
    if not 0 < file.size <= MAX_BYTES:
        return Preview("large" if file.size else "empty")
    kind = _KINDS.get(file.media_type)
    wants_lines = any(field in visit.query for field in lines.PLACE)
    if kind == "image" and not wants_lines:
        return Preview(kind, has_source=file.media_type == _SVG)
    data = read()
    if kind == "pdf" and not wants_lines:
        return Preview(kind, pdf.page(data, visit.number("page") or 1))
    if not is_text(data):
        return Preview("binary")
    if kind in ("markdown", "table") and not wants_lines:
        text = data.decode("utf-8-sig", "backslashreplace")
        shown = table.page(text, visit.number("row")) if kind == "table" else markdown.html(text)
        if shown:
            return Preview(kind, shown, has_source=True)
        kind = None
    total = data.count(b"\n") + (not data.endswith(b"\n"))
    return Preview("lines", (lines.page(visit, lines.reader_of(data)), total), bool(kind))
