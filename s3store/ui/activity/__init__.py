"""What the runs of a scope and of all the scopes inside it add up to.

There are two sources with the same answers. `Indexed` asks the catalog, and needs the extra
`search`. `Reading` reads the runs themselves, and works on any archive.
"""

from datetime import datetime
from importlib.util import find_spec

from s3store import Archive
from s3store.ui.activity.indexed import Indexed
from s3store.ui.activity.models import Source
from s3store.ui.activity.reading import Reading


def source(archive: Archive, since: datetime | None, *, complete: bool) -> Source:
    """The best source for the runs that were last saved at or after `since`.

    Unless it must be `complete`, its cost does not grow with the archive: it answers as of the
    catalog's last pass, or else from a limited number of runs.
    """
    has_extra = find_spec("duckdb") and find_spec("pyarrow")
    if has_extra and (as_of := archive.indexed_as_of()):
        return Indexed(archive, since, None if complete else as_of)
    return Reading(archive, since, complete)
