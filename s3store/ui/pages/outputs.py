"""Truncated outputs, a page of lines at a time."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from starlette.responses import Response

from s3store import NotFoundError
from s3store.archive import at_once
from s3store.ui import lines
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import PAGE_SIZE, Visit

T = TypeVar("T")


def index(visit: Visit) -> Response:
    """The list of a conversation's outputs, or of those that nothing owns."""
    owner, cursor = visit.query.get("conversation"), visit.query.get("cursor")
    if id := visit.query.get("id", "").strip():
        return visit.redirect("output", id=id, conversation=owner)
    page = visit.archive.outputs.list(conversation_id=owner, limit=PAGE_SIZE, cursor=cursor)
    return visit.render("outputs", page=page, owner=owner)


def show(visit: Visit) -> Response:
    """One page of an output's lines."""
    outputs, id = visit.archive.outputs, visit["id"]

    def page(owner: str | None) -> Response:
        def read(start: int, line: int, size: int) -> lines.Chunk:
            piece = outputs.read_bytes(id, start, size, offset=line, conversation_id=owner)
            return lines.Chunk(piece.text.encode(errors="surrogatepass"), piece.start, piece.line)

        read_info = partial(outputs.info, id, conversation_id=owner)
        shown, info = at_once(visit.archive, partial(lines.page, visit, read), read_info)
        return visit.render("output", info=info, shown=shown)

    return _with_owner(visit, page)


def download(visit: Visit) -> Response:
    """The whole text of an output."""
    outputs, id = visit.archive.outputs, visit["id"]

    def fetch(path: Path) -> tuple[str, str]:
        _with_owner(visit, lambda owner: outputs.get_file(id, path, conversation_id=owner))
        return f"{id}.txt", "text/plain"

    return spooled(fetch)


def _with_owner(visit: Visit, read: Callable[[str | None], T]) -> T:
    """Try the output of the address's conversation, and then the unowned one of that id."""
    for owner in dict.fromkeys([visit.query.get("conversation") or None, None]):
        with suppress(NotFoundError):
            return read(owner)
    raise NotFoundError(f"There is no output {visit['id']!r}. It may have expired.")
