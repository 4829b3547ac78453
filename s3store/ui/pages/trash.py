"""The trash of a scope and of the scopes inside it, and restoring from it."""

from starlette.responses import Response

from s3store import CorruptError, InvalidValueError, Trashed
from s3store.ui.forms import Done, Field, Filled, Form
from s3store.ui.problems import explain
from s3store.ui.visit import Visit
from s3store.units import counted

COUNTED = 200
"""Without a filter, the page reads only so many items, since each takes a request."""


def index(visit: Visit) -> Response:
    """The list of what is in the trash, the latest first."""
    items: list[Trashed] = []
    damaged: list[CorruptError] = []
    problem, limit = None, None
    wanted = visit.query.get("name", "").strip().casefold()
    try:
        if not ((since := visit.moment("since")) or wanted):
            limit = visit.number("cursor") + COUNTED + 1
        items = visit.archive.trash.list(since=since, limit=limit, on_damage=damaged.append)
    except InvalidValueError as error:
        problem = explain(error)
    if wanted:
        items = [item for item in items if wanted in item.id.casefold()]
    # The record that went to the trash last under an id is restored without naming its `item`.
    # That also brings back what had been pruned from it.
    last = {(item.scope, item.kind, item.id): item for item in reversed(items)}
    whole = {item for item in last.values() if item.pruned is None}
    context = {"page": visit.page_of(items, damaged), "items": items, "whole": whole}
    context |= {"has_more": len(items) == limit}
    return visit.render(
        "trash", status=problem.status if problem else 200, problem=problem, **context
    )


def _restore(sent: Filled) -> Done:
    kind, id, new_id = sent["kind"], sent["id"], sent["new_id"] or None
    report = sent.archive.trash.restore(kind, id, new_id=new_id, item=sent["item"] or None)
    text = sent.say("Restored {what}{where}" + (" as {new_id}." if new_id else "."))
    if cited := {(item.kind, item.id) for item in report.items} - {(kind, id)}:
        text += f" With it came {counted(len(cited), 'record')} that it cites."
    link = sent.visit.link(sent["page"], id=new_id or id, scope=sent.scope)
    see = ("Open it", link) if sent["page"] else None
    return Done(text, "trash", _filters(sent), see, report.failures)


def _restore_all(sent: Filled) -> Done:
    report = sent.archive.trash.restore(since=sent["since"])
    text = f"Restored {counted(len(report.items), 'item')}."
    return Done(text, "trash", _filters(sent), failures=report.failures)


def _filters(sent: Filled) -> dict[str, str | None]:
    return {name: sent.visit.query.get(name) for name in ("since", "name")}


_AGAIN = "Change the policy first, or gc will take {} again."
FORMS = {
    "restore": Form(
        "trash",
        "Restore {what}{where}",
        "Restore it",
        _restore,
        [Field("new_id", "New id", required=False, hint="Only if its own id is in use again")],
        warning=_AGAIN.format("it"),
    ),
    "restore-all": Form(
        "trash",
        "Restore all that went to the trash since {time}",
        "Restore them",
        _restore_all,
        warning="That is {items}, here and in the scopes inside. " + _AGAIN.format("them"),
    ),
}
