"""What the runs of a scope and of all the scopes inside it add up to.

There are two sources with the same answers. `Indexed` asks the catalog, and needs the extra
`search`. `Reading` reads the runs themselves, and works on any archive.
"""

from datetime import datetime
from importlib.util import find_spec

from s3store import Archive, InvalidValueError
from s3store.ui.activity.indexed import Indexed
from s3store.ui.activity.models import Source
from s3store.ui.activity.reading import Limit, Reading

LIMITS = {"": Limit(runs=40, scopes=8), "more": Limit(runs=400, scopes=48), "all": None}
"""How much is read without a catalog: for a page's first sight, its second, and on request."""


def source(archive: Archive, since: datetime | None, effort: str) -> Source:
    """The best source for the runs that were last saved at or after `since`.

    `effort` is a key of `LIMITS`. Unless it is `all`, the source answers as of the catalog's last
    pass, or else from a limited number of runs, and so it need not list the archive.
    """
    if effort not in LIMITS:
        raise InvalidValueError(f"read must be more or all, not {effort!r:.40}.")
    has_extra = find_spec("duckdb") and find_spec("pyarrow")
    if has_extra and (as_of := archive.indexed_as_of()):
        return Indexed(archive, since, None if effort == "all" else as_of)
    return Reading(archive, since, LIMITS[effort])
