"""Plans."""

from starlette.responses import Response

from s3store.ui.pages._shared import listing
from s3store.ui.visit import Visit


def index(visit: Visit) -> Response:
    """The list of plans."""
    return listing(visit, "plan", visit.archive.plans.list)


def show(visit: Visit) -> Response:
    """One plan."""
    plan = visit.archive.plans.get(visit["id"])
    if visit.wants_json:
        return visit.download(plan.id, dict(plan))
    return visit.render("plan", plan=plan)
