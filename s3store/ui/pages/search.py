"""The results of the search box, and the place at which each hit opens."""

from itertools import chain, pairwise

from starlette.responses import Response

from s3store import Hit, InvalidValueError, Page
from s3store.search.query import Query
from s3store.ui import colours
from s3store.ui.problems import explain
from s3store.ui.visit import Visit

HITS = 20
KINDS = {
    "message": "Messages",
    "run": "Runs",
    "tool_call": "Tool calls",
    "output": "Outputs",
    "artifact": "Artifacts",
    "file": "Files",
    "plan": "Plans",
}


def show(visit: Visit) -> Response:
    """Search the whole dashboard, or with `only` the present scope and those inside it."""
    query = visit.query.get("q", "").strip()
    archive = visit.archive if "only" in visit.query else visit.root
    hits, problem = Page[Hit]([]), None
    try:
        hits = archive.search(
            query,
            since=visit.query.get("since", "").strip() or None,
            kinds=visit.query.get("kind") or None,
            limit=HITS,
            cursor=visit.query.get("cursor"),
        )
    except InvalidValueError as error:
        problem = explain(error)
    return visit.render(
        "search",
        status=problem.status if problem else 200,
        query=query,
        page=hits,
        results=[(hit, address(visit, hit), marked(hit.snippet, Query(query))) for hit in hits],
        problem=problem,
        kinds=KINDS,
    )


def address(visit: Visit, hit: Hit) -> str:
    """Where the hit opens: at its message, its call or its line."""
    fields: dict[str, object]
    match hit.item_kind:
        case "message":
            page, fields = hit.kind, {"id": hit.id, "at": hit.item}
        case "tool_call":
            page, fields = "call", {"run": hit.id, "id": hit.item}
        case "model_call":
            page, fields = "model-call", {"run": hit.id, "id": hit.item}
        case "output":
            owner = hit.id if hit.kind == "conversation" else None
            page, fields = "output", {"id": hit.item or hit.id, "conversation": owner}
        case "artifact":
            page, fields = "artifact", {"conversation": hit.id, "name": hit.item}
        case "file":
            page, fields = "file", {"conversation": hit.id, "path": hit.item}
        case _:
            page, fields = hit.kind, {"id": hit.id}
    return visit.link(page, scope=visit.below_root(hit.scope), **fields, offset=hit.line)


def marked(snippet: str, query: Query) -> list[str]:
    """The snippet in pieces, of which every second is a word or a phrase of the query.

    >>> marked("Frau Müller, not Müllers", Query("muller"))
    ['Frau ', 'Müller', ', not Müllers']
    """
    cuts = [0, *chain.from_iterable(query.spans(snippet)), len(snippet)]
    return [colours.plain(snippet[start:stop]) for start, stop in pairwise(cuts)]
