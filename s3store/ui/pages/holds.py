"""Holds on records and scopes, and what they have kept."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.responses import Response

from s3store import CorruptError, InvalidValueError, Kept, NotFoundError
from s3store.collections import kinds
from s3store.readable import langgraph
from s3store.ui.forms import Done, Field, Filled, Form, scope_in, scope_label
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import Visit, parse


def index(visit: Visit) -> Response:
    damaged: list[CorruptError] = []
    holds = visit.archive.retention.holds(on_damage=damaged.append)
    holds.sort(key=lambda hold: hold.kind != "scope")
    # A record that is held only with its scope has the very time of the scope's hold.
    of_scopes = {hold.since for hold in holds if hold.kind == "scope"}
    return visit.render("holds", page=visit.part_of(holds, damaged), of_scopes=of_scopes)


def kept(visit: Visit) -> Response:
    items = visit.archive.retention.kept(visit["kind"], visit["id"])[::-1]
    plain = _decoder(visit)
    if visit.wants_json:
        return visit.download(f"{visit['id']}-kept", [_document(i, plain(i.value)) for i in items])
    return visit.render("kept", page=visit.part_of(items), total=len(items), plain=plain)


def download(visit: Visit) -> Response:
    def fetch(path: Path) -> tuple[str, str]:
        item = visit.archive.retention.kept_file(visit["kind"], visit["id"], visit["item"], path)
        return item.label, "application/octet-stream"

    return spooled(fetch)


def _decoder(visit: Visit) -> Callable[[Any], Any]:
    """What makes the record's kept values plain. Only those of LangGraph's threads are not."""
    thread = visit.archive.checkpoints.thread(visit["id"]) if visit["kind"] == "thread" else None
    if thread and thread.framework == langgraph.FRAMEWORK:
        return langgraph.Values().plain
    return lambda value: value


def _document(item: Kept, value: Any) -> dict[str, object]:
    fields = "id", "reason", "kept_at", "section", "key", "size"
    return {name: getattr(item, name) for name in fields} | {"value": value}


def _hold(sent: Filled) -> Done:
    if "within" not in sent and (inside := _listed_inside(sent)):
        if len(inside) > 1 or _exists(sent):
            raise InvalidValueError(
                sent.say("More than one scope has the {kind} {id}. Choose which to hold.")
            )
        sent = Filled(sent.visit, sent.name, {**sent.fixed, "within": inside[0]}, sent.typed)
    hold = sent.archive.retention.hold(sent["kind"], sent["id"], sent["reason"])
    elsewhere = hold.kind != "scope" and sent.scope != sent.visit.scope
    see = ("See the holds there", sent.visit.link("retention", scope=sent.scope))
    text = sent.say("The {kind} {id}{where} is on hold.")
    return Done(text, "retention", see=see if elsewhere else None)


def _listed_inside(sent: Filled) -> list[str]:
    """The inner scopes in which the cleanup list beside the form showed the record that was typed.

    That list adds its rows to the form as `listed`: encoded queries, with spaces between them.
    """
    rows = ((row, dict(parse(row.encode()))) for row in sent["listed"].split())
    meant = (
        row for row, its in rows if (its.get("kind"), its.get("id")) == (sent["kind"], sent["id"])
    )
    return [*dict.fromkeys(sent.visit.encode(scope=scope_in(row)) for row in meant)]


def _exists(sent: Filled) -> bool:
    with suppress(NotFoundError):
        sent.archive.retention.kept(sent["kind"], sent["id"])
        return True
    return False


def _scopes(sent: Filled) -> dict[str, str]:
    inside, root = _listed_inside(sent), sent.visit.root
    choices = [*inside, sent.visit.encode()] if inside else []
    return {within: scope_label(root.scope(*scope_in(within))) for within in choices}


def _kinds(sent: Filled) -> dict[str, str]:
    return {name: name for name in (*kinds.holdable(), "scope")}


def _release(sent: Filled) -> Done:
    if sent.archive.retention.release(sent["kind"], sent["id"]):
        return Done(sent.say("Released the hold on the {kind} {id}{where}."), "retention")
    return Done(sent.say("The {kind} {id}{where} was not on hold."), "retention")


FORMS = {
    "hold": Form(
        "retention",
        "Hold the {kind} {id}{where}",
        "Hold",
        _hold,
        [
            Field("kind", "Kind of record", choices=_kinds),
            Field("id", "Id"),
            Field("within", "Held in", choices=_scopes),
            Field("reason", "Reason", required=False),
        ],
        warning="Until the hold is released, it does not expire and cannot be deleted.",
    ),
    "release": Form(
        "retention",
        "Release the {kind} {id}{where}",
        "Release for good",
        _release,
        warning="Whatever writers have replaced or removed under this hold is deleted. "
        "This cannot be undone.",
        is_final=True,
    ),
}
