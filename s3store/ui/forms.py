"""The one way in which the dashboard writes. None of it needs JavaScript.

A `Form` describes what a user types and what is then done, and `forms.html` draws it.

- What the page knew, such as the id in a row or the digest of a value, is *fixed* in the form.
- A form that is refused comes back with what was typed, even if the archive cannot be read.
- A double click sends a form twice. The second gets the first one's result, from `Receipts`.
- A success leads to a page that says what was done.
"""

import hashlib
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import urlencode

from s3store import Archive, ConflictError, Failure, InvalidValueError, NotFoundError
from s3store.ui import values
from s3store.ui.visit import Visit, parse

REPEAT_SECONDS = 10.0
"""For how long after a form has succeeded the very same form counts as a double click."""
_RECEIPTS = 200
"""How many results of forms are remembered."""


class Done(NamedTuple):
    """What a form did, and the page on which to say so."""

    text: str
    page: str
    query: Mapping[str, object] = {}
    see: tuple[str, str] | None = None
    """The label and the address of a link to the result."""
    failures: Sequence[Failure] = ()


class ChangedError(ConflictError):
    """The record has changed since the page showed it.

    The form comes back with the values in `fixed` replaced, and beside it what is `stored` now.
    """

    def __init__(self, text: str, stored: Sequence[Any] = (), **fixed: str) -> None:
        super().__init__(text)
        self.stored, self.fixed = stored, fixed


class AmbiguousError(InvalidValueError):
    """What was typed fits several records. The form comes back with `fixed`, to ask which."""

    def __init__(self, text: str, **fixed: str) -> None:
        super().__init__(text)
        self.fixed = fixed


@dataclass(frozen=True)
class Field:
    """Something to type or choose. A page that fixes its value does not ask for it."""

    name: str
    label: str
    required: bool = True
    hint: str = ""
    multiline: bool = False
    choices: Callable[["Filled"], Mapping[str, str]] | None = None
    """The label of each value. While there is none, the field is left out."""


@dataclass(frozen=True)
class Form:
    """One kind of write. Its title and warning may name values, as in `{id}`."""

    section: str
    title: str
    button: str
    act: Callable[["Filled"], Done]
    fields: Sequence[Field] = ()
    warning: str = ""
    is_final: bool = False
    """Whether it deletes something for good."""


FORMS: dict[str, Form] = {}
"""Every form by its name. `pages` fills this in."""


@dataclass(frozen=True)
class Filled:
    """A form with its values, as a page offers it or as a browser sent it."""

    visit: Visit
    name: str
    fixed: Mapping[str, str]
    typed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def sent(cls, visit: Visit) -> "Filled":
        """The form that this visit posts."""
        given = dict(visit.form)
        if (name := given.pop("form", "")) not in FORMS:
            raise NotFoundError("The dashboard has no such form.")
        kept = dict(parse(given.pop("keep", "").encode()))
        asked = {each.name for each in FORMS[name].fields} - kept.keys()
        fixed = {key: value for key, value in given.items() if key not in {*asked, "once"}}
        filled = cls(visit, name, fixed, {key: given[key] for key in asked & given.keys()})
        # These raise if the scope is garbled. Such a form could not be shown again if refused.
        filled.say(filled.form.title)
        filled.asked()
        return filled

    @property
    def form(self) -> Form:
        """The description of this form."""
        return FORMS[self.name]

    def __contains__(self, name: str) -> bool:
        return name in self.fixed or name in self.typed

    def __getitem__(self, name: str) -> str:
        """A fixed value as it is, or a typed one without the blanks around it."""
        return self.fixed.get(name, self.typed.get(name, "").strip())

    @property
    def scope(self) -> list[str]:
        """The scope that the form's value `within` names as a query, or else the page's."""
        return scope_in(self["within"]) if "within" in self else self.visit.scope

    @property
    def archive(self) -> Archive:
        """The archive in that scope."""
        return self.visit.root.scope(*self.scope)

    def say(self, text: str) -> str:
        """The text with this form's values in it. `{where}` names a scope other than the page's."""
        known = {name: values.clip(self[name], 80) for name in (*self.fixed, *self.typed)}
        where = f" in {scope_label(self.archive)}" if self.scope != self.visit.scope else ""
        return text.format_map(defaultdict(str, known, where=where))

    def asked(self) -> list[tuple[Field, Mapping[str, str] | None]]:
        """The fields to show, each with its choices, or with None if it takes any text."""
        unfixed = (each for each in self.form.fields if each.name not in self.fixed)
        found = ((each, each.choices(self) if each.choices else None) for each in unfixed)
        return [(each, choices) for each, choices in found if choices != {}]

    def hidden(self) -> dict[str, str]:
        """The hidden inputs. Fixed values are encoded, because a browser would change some text."""
        keep = urlencode(self.fixed, errors="surrogatepass")
        return {"form": self.name, "keep": keep, "once": secrets.token_hex(8)}

    def after(self, error: Exception) -> "Filled":
        """The form to offer after this refusal."""
        news = error.fixed if isinstance(error, ChangedError | AmbiguousError) else {}
        return replace(self, fixed={**self.fixed, **news})


def scope_in(encoded: str) -> list[str]:
    """The names of the scope in an encoded query."""
    return [value for name, value in parse(encoded.encode()) if name == "scope"]


def scope_label(archive: Archive) -> str:
    """The archive's scope, in words."""
    names = (values.clip(name, 60) for name in archive.scope_names)
    return f"the scope {' / '.join(names)}" if archive.scope_names else "the top level"


@dataclass
class _Receipt:
    lock: threading.Lock = field(default_factory=threading.Lock)
    done: Done | None = None
    repeats_until: float = 0.0


class Receipts:
    """The results of the latest forms, for a double click and for the page that follows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._receipts: dict[str, _Receipt] = {}

    def submit(self, filled: Filled) -> tuple[str, Done]:
        """Act on the form, unless it repeats one that has just succeeded or is about to.

        Returns an id for `find`, and the result. The hidden input `once` tells two loads of a page
        apart, so only a form from the same load is a repeat.
        """
        visit = filled.visit
        request = ascii([visit.here(), visit.form])
        id = hashlib.sha256(request.encode()).hexdigest()[:16]
        with self._lock:
            receipt = self._receipts.setdefault(id, _Receipt())
            if len(self._receipts) > _RECEIPTS:
                del self._receipts[next(iter(self._receipts))]
        with receipt.lock:
            if receipt.done is None or time.monotonic() > receipt.repeats_until:
                receipt.done = filled.form.act(filled)
                receipt.repeats_until = time.monotonic() + REPEAT_SECONDS
            return id, receipt.done

    def find(self, id: str) -> Done | None:
        """What the form with this id did, if that is still known."""
        receipt = self._receipts.get(id)
        return receipt.done if receipt else None
