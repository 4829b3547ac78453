"""One request: what it asks for, and the ways to answer it.

Ids are any text, so they travel in the query and never in the path.
"""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from starlette.responses import HTMLResponse, RedirectResponse, Response

from s3store import (
    Archive,
    CorruptError,
    InvalidValueError,
    NotFoundError,
    Page,
    codec,
    filenames,
    units,
)
from s3store.ui import values, whole
from s3store.ui.rendering import templates

if TYPE_CHECKING:
    from s3store.ui.forms import Done

T = TypeVar("T")
Fields = list[tuple[str, str]]

PAGE_SIZE = 50
templates.globals["PAGE_SIZE"] = PAGE_SIZE


def parse(encoded: bytes) -> Fields:
    """The fields of a query or a form, followed by those that are encoded in its field `keep`.

    A browser changes some characters in an input, so forms carry ids in `keep`, percent-encoded.
    """

    def fields(text: str) -> Fields:
        return parse_qsl(text, keep_blank_values=True, errors="surrogatepass", max_num_fields=50)

    try:
        given = fields(encoded.decode())
        return given + fields(dict(given).get("keep", ""))
    except ValueError:
        raise InvalidValueError("The address or the form is garbled.") from None


def attachment(name: str) -> dict[str, str]:
    """Headers for stored content. Even if a browser opens it, it runs nothing and has no origin."""
    return {
        "content-disposition": filenames.content_disposition(name),
        "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    }


class Visit:
    """One request for the page `name`. Every handler and template is given it.

    `root` is the archive that the dashboard was started on. `scope` names the scope inside it that
    the address asks for, and `archive` is that scope. `base` starts every path, and has the token.
    """

    def __init__(self, root: Archive, base: str, name: str, read_only: bool) -> None:
        self.root = self.archive = root
        self.base, self.name, self.read_only = base, name, read_only
        self.scope: list[str] = []
        self.query: dict[str, str] = {}
        self.form: Fields = []
        self.done: Done | None = None
        """The result of the form that led to this page."""
        self.stamp = ""
        """A digest of what the page shows. A page that updates itself sends it back as `seen`."""
        self._seen: str | None = None
        self._cut: dict[str, tuple[Any, str | None]] = {}
        """Each value that the page has cut, with the conversation of its outputs, by digest."""

    def enter(self, query: Fields) -> None:
        """Take in the query, and go to the scope that it names."""
        scope = [value for name, value in query if name == "scope"]
        self.archive, self.scope = self.root.scope(*scope), scope
        self.query = {name: value for name, value in query if name not in ("scope", "keep")}
        self._seen = self.query.pop("seen", None)

    def __getitem__(self, name: str) -> str:
        """A field that the address must have."""
        if name not in self.query:
            raise InvalidValueError(f"The address lacks its {name}.")
        return self.query[name]

    def number(self, name: str) -> int:
        """A field that is a whole number, or 0 if the address lacks it."""
        text = self.query.get(name, "").strip() or "0"
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise InvalidValueError(f"{name} must be a whole number, not {text!r:.40}.")
        return int(text)

    def moment(self, name: str) -> datetime | None:
        """A field that is a time, such as `12h` or a date, or None if it is absent or blank."""
        typed = self.query.get(name, "").strip()
        return units.parse_moment(typed) if typed else None

    def page_of(self, items: Sequence[T], damaged: Sequence[CorruptError] = ()) -> Page[T]:
        """The page of a whole list that the cursor names."""
        start = self.number("cursor")
        stop = start + PAGE_SIZE
        return Page(list(items[start:stop]), str(stop) if stop < len(items) else None, (*damaged,))

    def below_root(self, scope_names: Sequence[str]) -> list[str]:
        """A scope as addresses name it, given all its names from the top of the archive."""
        return [*scope_names[len(self.root.scope_names) :]]

    def encode(self, **fields: object) -> str:
        """A query with the fields that are not None, in the present scope unless they name one."""
        given = {k: v for k, v in {"scope": self.scope, **fields}.items() if v is not None}
        return urlencode(given, doseq=True, errors="surrogatepass")

    def link(self, page: str, /, **fields: object) -> str:
        """The address of a page, with a query as `encode` makes it."""
        return f"{self.base}{page}?{self.encode(**fields)}".removesuffix("?")

    def owner_link(self, id: str) -> str:
        """The address of the conversation with this id, or else of the thread."""
        return self.link("conversation", id=id, **{"or": "thread"})

    def here(self, **changes: object) -> str:
        """This page again, with some fields changed."""
        return self.link(self.name, **{**self.query, "done": None, **changes})

    def no_news(self) -> Response:
        """The answer to a poll when nothing has changed."""
        return Response(status_code=204)

    def redirect(self, page: str, /, **fields: object) -> Response:
        """Send the browser on to another page."""
        return RedirectResponse(self.link(page, **fields), 303)

    def render(self, template: str, /, *, status: int = 200, **context: Any) -> Response:
        """The page. If the address has `whole`, a value that the page cuts is shown instead."""
        html = templates.get_template(f"{template}.html").render(visit=self, **context)
        hops = self._hops if status == 200 else []
        for hop in hops:
            if hop.digest not in self._cut:
                raise NotFoundError("That value has changed. Go back and reload its page.")
            value, owner = self._cut[hop.digest]
            piece = whole.piece(value, hop.start)
            html = templates.get_template("whole.html").render(visit=self, piece=piece, owner=owner)
        if hops and "save" in self.query:
            return self.download("value", value)
        # Browsers drop a NUL, and UTF-8 has no lone surrogates: both are spelt out.
        body = html.replace("\0", "\\x00").encode(errors="backslashreplace")
        return HTMLResponse(body, status)

    def whole_link(self, node: values.Node, owner: str | None) -> str:
        """The address of all of a value that this page cuts. See the module `whole`."""
        self._cut[digest := values.digest(node.whole)] = node.whole, owner
        return self.here(whole=whole.spell([*self._hops, whole.Hop(digest)]))

    def piece_link(self, start: int) -> str:
        """The address of another piece of the value that is being shown in full."""
        *outer, last = self._hops
        return self.here(whole=whole.spell([*outer, last._replace(start=start)]))

    @property
    def _hops(self) -> list[whole.Hop]:
        return whole.parse(self.query.get("whole", ""))

    @property
    def is_poll(self) -> bool:
        """Whether a page that updates itself is asking if anything has changed."""
        return self._seen is not None

    def has_seen(self, *stamp: object) -> bool:
        """Set the page's stamp, and return whether this visit is a poll that already has it.

        The stamp is anything cheap to read that changes with the record, such as its version.
        Answer a true result with `no_news`.
        """
        self.stamp = values.digest(stamp)
        return self.stamp == self._seen

    @property
    def wants_json(self) -> bool:
        """Whether the address asks for the page's data as a download."""
        return self.query.get("format") == "json"

    def download(self, name: str, value: Any) -> Response:
        """A value as a JSON file."""
        text = json.dumps(codec.to_jsonable(value), indent=2, ensure_ascii=False)
        return Response(text, headers=attachment(f"{name}.json"), media_type="application/json")
