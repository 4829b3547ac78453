"""Choosing a scope."""

from starlette.responses import Response

from s3store import CorruptError
from s3store.ui.visit import Visit


def index(visit: Visit) -> Response:
    """The list of the scopes directly inside this one."""
    wanted = visit.query.get("name", "").strip().casefold()
    damaged: list[CorruptError] = []
    every = visit.archive.scopes(on_damage=damaged.append)
    names = [name for name in every if wanted in name.casefold()]
    return visit.render("scopes", page=visit.page_of(names, damaged))
