"""Stores. A form carries a digest of the value that its page showed, and replaces only that."""

import hashlib
import io
import json
from datetime import datetime
from typing import Any

from starlette.responses import Response

from s3store import ConflictError, InvalidValueError, NotFoundError, S3StoreError, Store, codec
from s3store.ui import values
from s3store.ui.pages._shared import listing
from s3store.ui.problems import explain
from s3store.ui.visit import PAGE_SIZE, Visit

LOCK_WAIT = 5.0
_ABSENT: Any = object()


class _StaleError(ConflictError):
    """The key holds something other than what the page showed."""

    def __init__(self, text: str, stored: Any) -> None:
        super().__init__(text)
        self.stored = stored


def index(visit: Visit) -> Response:
    return listing(visit, "store", visit.archive.stores.list)


def create(visit: Visit) -> Response:
    store = visit.archive.stores.create(visit.typed("name").strip())
    return visit.redirect("store", id=store.name)


def show(visit: Visit) -> Response:
    info = visit.archive.stores.info(visit["id"])
    prefix, cursor = visit.query.get("prefix", ""), visit.query.get("cursor")
    page = visit.archive.stores.open(info.name).page(prefix, limit=PAGE_SIZE, cursor=cursor)
    return visit.render("store", info=info, page=page)


def delete(visit: Visit) -> Response:
    try:
        seen = datetime.fromisoformat(visit.typed("seen"))
    except ValueError:
        raise InvalidValueError("The form is incomplete. Load the store's page again.") from None
    visit.archive.stores.delete(visit["id"], if_updated_at=seen)
    return visit.redirect("stores", done="deleted")


def key(visit: Visit) -> Response:
    """The form for a key, or without one, for a new key."""
    store = _open(visit)
    if "key" not in visit.query:
        return _form(visit, "", "", _digest(_ABSENT))
    value = store.get(visit["key"], _ABSENT)
    if value is _ABSENT:
        raise NotFoundError(f"The store {store.name!r} has no key {visit['key']!r}.")
    if visit.wants_json:
        return visit.download(visit["key"], value)
    text = None if visit.read_only else _editable(value)
    return _form(visit, visit["key"], text, _digest(value), stored=[value])


def edit(visit: Visit) -> Response:
    """Save or delete a key. Whatever goes wrong, the form comes back as it was typed."""
    is_new, deleting = "key" not in visit.query, visit.typed("action") == "delete"
    name = visit.typed("key").strip() if is_new else visit["key"]
    text, seen = dict(visit.form).get("value"), visit.typed("seen")
    try:
        if is_new and not name:
            raise InvalidValueError("Give the key a name.")
        value = _ABSENT if deleting else _parse(text or "")
        store = _open(visit)
        with store.transaction(wait=LOCK_WAIT):
            _check_unchanged(store.get(name, _ABSENT), seen, is_new)
            if deleting:
                store.pop(name, None)
            else:
                store[name] = value
    except _StaleError as error:
        # The page now shows what is stored, so sending it again is an informed choice.
        stored = [] if error.stored is _ABSENT else [error.stored]
        return _form(visit, name, text, _digest(error.stored), stored=stored, error=error)
    except S3StoreError as error:
        return _form(visit, name, text, seen, error=error)
    if deleting:
        return visit.redirect("store", id=store.name, done="deleted")
    return visit.redirect("key", id=store.name, key=name, done="saved")


def _open(visit: Visit) -> Store:
    """Open the store only if it exists, since a write would bring a deleted one back."""
    return visit.archive.stores.open(visit.archive.stores.info(visit["id"]).name)


def _form(
    visit: Visit,
    name: str,
    text: str | None,
    seen: str,
    *,
    stored: list[Any] | None = None,
    error: Exception | None = None,
) -> Response:
    problem = explain(error) if error else None
    fields = {"name": name, "text": text, "seen": seen, "stored": stored, "problem": problem}
    return visit.render("key", status=problem.status if problem else 200, **fields)


def _check_unchanged(stored: Any, seen: str, is_new: bool) -> None:
    if _digest(stored) == seen:
        return
    if stored is _ABSENT:
        what = "This key was deleted after you opened it"
    elif is_new:
        what = "This key is in the store already"
    else:
        what = "This key changed after you opened it"
    raise _StaleError(f"{what}, so nothing was written. Send the form again to go ahead.", stored)


def _digest(value: Any) -> str:
    return "absent" if value is _ABSENT else hashlib.sha256(json.dumps(value).encode()).hexdigest()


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
