"""Choosing a scope."""

from starlette.responses import Response

from s3store.ui.visit import Visit


def index(visit: Visit) -> Response:
    wanted = visit.query.get("name", "").strip().casefold()
    names = [name for name in visit.archive.scopes() if wanted in name.casefold()]
    return visit.render("scopes", page=visit.part_of(names))
