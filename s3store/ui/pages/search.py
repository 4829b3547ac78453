"""The results of the search box, and the place at which each hit opens."""

import re
import unicodedata
from itertools import pairwise

from starlette.responses import Response

from s3store import Hit, InvalidValueError, Page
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
        results=[(hit, address(visit, hit), marked(hit.snippet, query)) for hit in hits],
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


def marked(snippet: str, query: str) -> list[str]:
    """The snippet in pieces, of which every second is a word of the query.

    >>> marked("Frau Müller, not Müllers", "muller")
    ['Frau ', 'Müller', ', not Müllers']
    """
    snippet = colours.plain(snippet)
    words = sorted({*re.findall(r"[^\W_]+", _plain(query))}, key=len, reverse=True)
    origins = [at for at, char in enumerate(snippet) for _ in _plain(char)] + [len(snippet)]
    pattern = "|".join(rf"(?<![a-z0-9]){w}(?![a-z0-9])" if w.isascii() else w for w in words)
    found = re.finditer(pattern, "".join(map(_plain, snippet))) if words else ()
    cuts = [0, *(origins[at] for match in found for at in match.span()), len(snippet)]
    return [snippet[start:stop] for start, stop in pairwise(cuts)]


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(char for char in letters if not unicodedata.combining(char))
