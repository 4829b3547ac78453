"""From a request to its page, and from an error to a page that explains it."""

import logging

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from s3store import AccessDeniedError, Archive, NotFoundError, S3StoreError, TooLargeError, units
from s3store.ui.forms import ChangedError, Filled, Receipts
from s3store.ui.guard import Guard
from s3store.ui.pages import PAGES
from s3store.ui.problems import explain
from s3store.ui.visit import Visit, parse

FORM_MAX_BYTES = 16 * 2**20

log = logging.getLogger("s3store")


def create_app(archive: Archive, token: str, *, read_only: bool) -> ASGIApp:
    """The dashboard as an ASGI app, whose paths all start with the token."""
    receipts = Receipts()

    async def endpoint(request: Request) -> Response:
        name, query = request.path_params["name"] or "overview", request.scope["query_string"]
        form = await _form(request) if request.method == "POST" else None
        visit = Visit(archive, f"/{token}/", name, read_only)
        return await run_in_threadpool(_answer, visit, query, form, receipts)

    routes = [
        Mount(f"/{token}/static", StaticFiles(packages=[("s3store.ui", "static")])),
        Route(f"/{token}/{{name:path}}", endpoint, methods=["GET", "POST"]),
    ]
    return Guard(Starlette(routes=routes), token)


async def _form(request: Request) -> bytes:
    """The request's body. Of one that is too long, only enough is kept to tell that."""
    body = bytearray()
    async for chunk in request.stream():
        if len(body) <= FORM_MAX_BYTES:
            body += chunk
    return bytes(body)


def _answer(visit: Visit, query: bytes, form: bytes | None, receipts: Receipts) -> Response:
    """Act on the form if one was sent, or else show the page. An error becomes a page too."""
    sent = None
    try:
        visit.enter(parse(query))
        if form is not None:
            if visit.read_only:
                raise AccessDeniedError("The dashboard is read-only. Nothing was written.")
            if len(form) > FORM_MAX_BYTES:
                limit = units.format_size(FORM_MAX_BYTES)
                raise TooLargeError(f"A form can send at most {limit}.", FORM_MAX_BYTES)
            visit.form = parse(form)
            receipt, done = receipts.submit(sent := Filled.sent(visit))
            return visit.redirect(done.page, **done.query, done=receipt)
        visit.done = receipts.find(visit.query.get("done", ""))
        handler = PAGES.get(visit.name)
        if handler is None:
            raise NotFoundError("The dashboard has no such page.")
        return handler(visit)
    except Exception as error:
        if not isinstance(error, S3StoreError):
            log.exception("The dashboard could not show the page %r.", visit.name)
        problem = explain(error)
        if sent:
            stored = error.stored if isinstance(error, ChangedError) else ()
            context = {"problem": problem, "filled": sent.after(error), "stored": stored}
            return visit.render("refused", status=problem.status, **context)
        return visit.render("error", status=problem.status, problem=problem)
