"""Truncated outputs, a few hundred lines at a time."""

from contextlib import suppress
from pathlib import Path

from starlette.responses import Response

from s3store import NotFoundError, OutputInfo
from s3store.ui import values
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import PAGE_SIZE, Visit

LINES = 500


def index(visit: Visit) -> Response:
    owner, cursor = visit.query.get("conversation"), visit.query.get("cursor")
    page = visit.archive.outputs.list(conversation_id=owner, limit=PAGE_SIZE, cursor=cursor)
    return visit.render("outputs", page=page, owner=owner)


def show(visit: Visit) -> Response:
    info, offset = _find(visit), visit.number("offset")
    text = visit.archive.outputs.read(
        info.id,
        offset=offset,
        limit=LINES,
        max_bytes=values.PAGE,
        conversation_id=info.conversation_id,
    )
    *lines, rest = text.split("\n")
    # A line that the byte limit may have cut starts the next page, unless it fills this one.
    cut = bool(rest) and len(text.encode(errors="surrogatepass")) > values.PAGE - 4
    if rest and not (cut and lines):
        lines.append(rest)
    else:
        cut = False
    return visit.render("output", info=info, offset=offset, lines=lines, cut=cut, step=LINES)


def download(visit: Visit) -> Response:
    info = _find(visit)

    def fetch(path: Path) -> tuple[str, str]:
        visit.archive.outputs.get_file(info.id, path, conversation_id=info.conversation_id)
        return f"{info.id}.txt", "text/plain"

    return spooled(fetch)


def _find(visit: Visit) -> OutputInfo:
    """The conversation's output of that id, or else the unowned one: a link does not say which."""
    if owner := visit.query.get("conversation"):
        with suppress(NotFoundError):
            return visit.archive.outputs.info(visit["id"], conversation_id=owner)
    try:
        return visit.archive.outputs.info(visit["id"])
    except NotFoundError:
        raise NotFoundError(f"There is no output {visit['id']!r}. It may have expired.") from None
