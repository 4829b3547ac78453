"""What the runs of a scope and of all the scopes inside it add up to.

`source` has the queries. Two subclasses supply the tables that they read: `Indexed` takes them from
the catalog, and needs the extra `search`. `Reading` reads the runs, and works on any archive.
"""

from datetime import datetime
from importlib.util import find_spec
from weakref import WeakValueDictionary

from s3store import Archive, InvalidValueError
from s3store.ui.activity.indexed import Indexed
from s3store.ui.activity.reading import Limit, Reading
from s3store.ui.activity.source import Source

LIMITS = {"": Limit(runs=40, scopes=8), "more": Limit(runs=400, scopes=48), "all": None}
"""How much is read without a catalog: at first, when the page refreshes itself, and on request."""

_READING_ALL = WeakValueDictionary[tuple[str, ...], Reading]()
"""The unlimited readings under way, by the archive's URL and the names of the scope."""


def best_source(archive: Archive, since: datetime | None, effort: str) -> Source:
    """The best source for the runs that entered their present state at or after `since`.

    `effort` is a key of `LIMITS`. Unless it is `all`, the source answers as of the catalog's last
    pass, or else from a limited number of runs, and so it need not list the archive.
    """
    if effort not in LIMITS:
        raise InvalidValueError(f"read must be more or all, not {effort!r:.40}.")
    has_extra = find_spec("duckdb") and find_spec("pyarrow")
    if has_extra and (as_of := archive.indexed_as_of()):
        return Indexed(archive, since, None if effort == "all" else as_of)
    reading = Reading(archive, since, LIMITS[effort])
    if effort == "all":
        _READING_ALL[archive.url, *archive.scope_names] = reading
    return reading


def runs_read(archive: Archive) -> int:
    """How far the latest reading of all of this scope's runs has come."""
    reading = _READING_ALL.get((archive.url, *archive.scope_names))
    return reading.runs_read if reading else 0
