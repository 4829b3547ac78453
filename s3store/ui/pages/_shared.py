"""What several pages do alike."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response

from s3store import InvalidValueError, Page
from s3store.ui.problems import explain
from s3store.ui.visit import PAGE_SIZE, Visit, attachment


def listing(visit: Visit, detail: str, fetch: Callable[..., Page[Any]], **context: Any) -> Response:
    """One page of a collection. If an exact id was typed, this leads to its page `detail`."""
    if id := visit.query.get("id", "").strip():
        return visit.redirect(detail, id=id)
    page, problem = Page[Any]([]), None
    try:
        since = visit.moment("since")
        page = fetch(since=since, limit=PAGE_SIZE, cursor=visit.query.get("cursor"))
    except InvalidValueError as error:
        problem = explain(error)
    status = problem.status if problem else 200
    return visit.render(visit.name, status=status, page=page, problem=problem, **context)


def spooled(fetch: Callable[[Path], tuple[str, str]]) -> Response:
    """Send the file that `fetch` writes, under the name and the type that it returns.

    Going through the disk keeps memory small, and finds damage before the first byte is sent.
    """
    folder = TemporaryDirectory(prefix="s3store-ui-")
    try:
        name, media_type = fetch(path := Path(folder.name, "content"))
    except BaseException:
        folder.cleanup()
        raise
    done = BackgroundTask(folder.cleanup)
    return FileResponse(path, headers=attachment(name), media_type=media_type, background=done)
