"""Holds on records and scopes, and what they have kept."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

from starlette.responses import Response

from s3store import Archive, CorruptError, Kept, NotFoundError
from s3store.archive import at_once
from s3store.collections.kinds import holdable
from s3store.errors import log_damage
from s3store.readable.langgraph import FRAMEWORK, Values
from s3store.ui import inner
from s3store.ui.forms import AmbiguousError, Done, Field, Filled, Form, scope_in, scope_label
from s3store.ui.pages._shared import spooled
from s3store.ui.visit import PAGE_SIZE, Visit


def index(visit: Visit) -> Response:
    """The list of holds, those on scopes first."""
    damaged: list[CorruptError] = []
    holds = visit.archive.retention.holds(on_damage=damaged.append)
    holds.sort(key=lambda hold: hold.kind != "scope")
    # A record that is held only because its scope is has the same `since` as the scope's hold.
    of_scopes = {hold.since for hold in holds if hold.kind == "scope"}
    return visit.render("holds", page=visit.page_of(holds, damaged), of_scopes=of_scopes)


def kept(visit: Visit) -> Response:
    """The kept content of one record, the latest first."""
    items = visit.archive.retention.kept(visit["kind"], visit["id"])[::-1]
    plain = _decoder(visit)
    if visit.wants_json:
        return visit.download(f"{visit['id']}-kept", [_document(i, plain(i.value)) for i in items])
    return visit.render("kept", page=visit.page_of(items), total=len(items), plain=plain)


def download(visit: Visit) -> Response:
    """The bytes of a kept artifact or output."""

    def fetch(path: Path) -> tuple[str, str]:
        item = visit.archive.retention.kept_file(visit["kind"], visit["id"], visit["item"], path)
        return item.label, "application/octet-stream"

    return spooled(fetch)


def _decoder(visit: Visit) -> Callable[[Any], Any]:
    """A function that decodes the record's kept values. Only LangGraph's need decoding."""
    thread = visit.archive.checkpoints.thread(visit["id"]) if visit["kind"] == "thread" else None
    if thread and thread.framework == FRAMEWORK:
        return Values().plain
    return lambda value: value


def _document(item: Kept, value: Any) -> dict[str, object]:
    fields = "id", "reason", "kept_at", "section", "key", "size"
    return {name: getattr(item, name) for name in fields} | {"value": value}


def _hold(sent: Filled) -> Done:
    if "within" not in sent and sent["kind"] != "scope":
        sent = replace(sent, fixed={**sent.fixed, "within": _only_scope(sent)})
    hold = sent.archive.retention.hold(sent["kind"], sent["id"], sent["reason"])
    elsewhere = hold.kind != "scope" and sent.scope != sent.visit.scope
    see = ("See the holds there", sent.visit.link("retention", scope=sent.scope))
    text = sent.say("The {kind} {id}{where} is on hold.")
    return Done(text, "retention", see=see if elsewhere else None)


def _only_scope(sent: Filled) -> str:
    """The scope that has the record whose id was typed, as an encoded query.

    The id may come from the cleanup list, which also shows the scopes inside this one. If several
    of them have such a record, `AmbiguousError` makes the form ask which is meant.
    """
    visit, kind, id = sent.visit, sent["kind"], sent["id"]

    def has_it(scope: Archive) -> bool:
        try:
            scope.retention.kept(kind, id)
        except (NotFoundError, CorruptError) as error:
            return isinstance(error, CorruptError)
        return True

    scopes = [visit.archive, *inner.scopes(visit.archive, None)]
    live = compress(scopes, at_once(visit.archive, *(partial(has_it, scope) for scope in scopes)))
    trashed = visit.archive.trash.list(kind, on_damage=log_damage)
    names = {scope.scope_names for scope in live} | {t.scope for t in trashed if t.id == id}
    found = [visit.encode(scope=visit.below_root(scope)) for scope in sorted(names)]
    if len(found) > 1:
        text = f"{len(found):,} scopes have the {{kind}} {{id}}. Choose which to hold."
        if len(found) > PAGE_SIZE:
            text += " If it is not among these, open its scope and hold it there."
        raise AmbiguousError(sent.say(text), kind=kind, id=id, among=" ".join(found[:PAGE_SIZE]))
    return found[0] if found else visit.encode()


def _scopes(sent: Filled) -> dict[str, str]:
    among = sent["among"].split(" ") if "among" in sent else []
    return {within: scope_label(sent.visit.root.scope(*scope_in(within))) for within in among}


def _kinds(sent: Filled) -> dict[str, str]:
    return {name: name for name in (*holdable(), "scope")}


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
