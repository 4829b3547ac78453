"""Stores. A form carries a digest of the value that its page showed, and replaces only that."""

import hashlib
import io
import json
from datetime import datetime
from typing import Any

from starlette.responses import Response

from s3store import InvalidValueError, NotFoundError, StaleError, Store, StoreInfo, codec
from s3store.ui import values
from s3store.ui.forms import ChangedError, Done, Field, Filled, Form
from s3store.ui.pages._shared import listing
from s3store.ui.visit import PAGE_SIZE, Visit
from s3store.units import counted

LOCK_WAIT = 5.0
_ABSENT: Any = object()


def index(visit: Visit) -> Response:
    """The list of stores."""
    return listing(visit, "store", visit.archive.stores.list)


def show(visit: Visit) -> Response:
    """One page of a store's keys and values."""
    info = visit.archive.stores.info(visit["id"])
    prefix, cursor = visit.query.get("prefix", ""), visit.query.get("cursor")
    page = visit.archive.stores.open(info.name).page(prefix, limit=PAGE_SIZE, cursor=cursor)
    return visit.render("store", info=info, page=page, as_seen=_as_seen(info))


def key(visit: Visit) -> Response:
    """The form that edits a key, or adds one if the address names none.

    On Back, a browser loads the page anew, and then fills in what was typed over the old value.
    Only the address still tells which value that was, so it carries that value's digest as `was`.
    """
    store, name, was = visit["id"], visit.query.get("key"), visit.query.get("was")
    value = _ABSENT if name is None else visit.archive.stores.open(store).get(name, _ABSENT)
    if value is _ABSENT:
        visit.archive.stores.info(store)
        if name is not None and (not was or visit.wants_json):
            raise NotFoundError(f"The store {store!r} has no key {name!r}.")
    elif visit.wants_json:
        return visit.download(visit["key"], value)
    elif not (was or visit.read_only):
        return visit.redirect("key", **visit.query | {"was": _digest(value)})
    stored, now = [] if value is _ABSENT else [value], _digest(value)
    text = None if visit.read_only else _editable(value) if stored else ""
    return visit.render("key", name=name, text=text, stored=stored, now=now, was=was or now)


def _create(sent: Filled) -> Done:
    store = sent.archive.stores.create(sent["name"])
    return Done(sent.say("Created the store {name}."), "store", {"id": store.name})


def _delete(sent: Filled) -> Done:
    stores = sent.archive.stores
    try:
        seen = datetime.fromisoformat(sent["seen"])
    except ValueError:
        raise InvalidValueError("The form is incomplete. Load the store's page again.") from None
    try:
        stores.delete(sent["id"], if_updated_at=seen)
    except StaleError:
        text = "This store was written to after you opened it, so nothing was deleted."
        raise ChangedError(text, (), **_as_seen(stores.info(sent["id"]))) from None
    return Done(sent.say("Deleted the store {id}."), "stores")


def _as_seen(info: StoreInfo) -> dict[str, str]:
    """The fixed values of the form that deletes the store as this page shows it."""
    return {
        "id": info.name,
        "seen": info.updated_at.isoformat(),
        "keys": counted(info.count, "key"),
    }


def _save_key(sent: Filled) -> Done:
    is_new = "key" not in sent.fixed
    if is_new and not sent["key"]:
        raise InvalidValueError("Give the key a name.")
    value, store = _parse(sent.typed.get("value", "")), _open(sent)
    with store.transaction(wait=LOCK_WAIT):
        _check_unchanged(sent, store.get(sent["key"], _ABSENT), "Save again to replace it.")
        store[sent["key"]] = value
    return Done(sent.say("Saved the key {key}."), "key", {"id": store.name, "key": sent["key"]})


def _delete_key(sent: Filled) -> Done:
    store = _open(sent)
    with store.transaction(wait=LOCK_WAIT):
        if (stored := store.get(sent["key"], _ABSENT)) is not _ABSENT:
            _check_unchanged(sent, stored, "Delete it again if it should still go.")
            del store[sent["key"]]
    text = "The key {key} was gone already." if stored is _ABSENT else "Deleted the key {key}."
    return Done(sent.say(text), "store", {"id": store.name})


def _open(sent: Filled) -> Store:
    """Open the store only if it exists, since a write would bring a deleted one back."""
    return sent.archive.stores.open(sent.archive.stores.info(sent["id"]).name)


def _check_unchanged(sent: Filled, stored: Any, advice: str) -> None:
    """Raise `ChangedError` unless the form has shown the user the value that is stored.

    After a refusal, the form has that value's digest as `seen` and its key as `about`. The key is
    compared too, because the user may then type another name for a new key.
    """
    seen = _digest(stored)
    if seen == sent["seen"] and sent.fixed.get("about", sent["key"]) == sent["key"]:
        return
    if stored is _ABSENT and "key" not in sent.fixed:
        return
    if stored is _ABSENT:
        what, advice = "was deleted after you opened it", "Save again to put it back."
    else:
        what = "changed after you opened it" if "key" in sent.fixed else "is in the store already"
    text = f"This key {what}, so nothing was written. {advice}"
    raise ChangedError(text, [] if stored is _ABSENT else [stored], seen=seen, about=sent["key"])


def _digest(value: Any) -> str:
    if value is _ABSENT:
        return "absent"
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _editable(value: Any) -> str | None:
    """The value as JSON, unless it is too long for a text box."""
    text = io.StringIO()
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        if text.tell() + len(piece) > values.PAGE:
            return None
        text.write(piece)
    return text.getvalue()


def _parse(text: str) -> Any:
    try:
        return codec.parse_json(text)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise InvalidValueError(
            f"This is not JSON. {reason} at line {error.lineno}, column {error.colno}. "
            'Text goes in double quotes, as in "green".'
        ) from None
    except ValueError as error:
        raise InvalidValueError(f"The value cannot be stored: {error}.") from None


_VALUE = Field(
    "value", "Value, as JSON", hint='"text", 42, true, [1, 2] or {"a": 1}', multiline=True
)
FORMS = {
    "create-store": Form(
        "stores", "Create a store", "Create store", _create, [Field("name", "Name of a new store")]
    ),
    "delete-store": Form(
        "stores",
        "Delete the store {id}",
        "Delete for good",
        _delete,
        warning="It has {keys}. This cannot be undone.",
        is_final=True,
    ),
    "save-key": Form(
        "stores", "Save the key {key}", "Save", _save_key, [Field("key", "Key"), _VALUE]
    ),
    "delete-key": Form(
        "stores",
        "Delete the key {key}",
        "Delete for good",
        _delete_key,
        warning="This cannot be undone.",
        is_final=True,
    ),
}
