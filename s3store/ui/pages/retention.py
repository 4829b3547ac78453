"""The retention policy, holds, the space in use, and what `gc` would delete.

The last three read the whole scope and may be slow. So each has a page of its own, which the
policy's page loads into itself. The page of the holds is in the module `holds`.
"""

from collections import Counter

from starlette.responses import Response

from s3store import CorruptError
from s3store.collections.kinds import every, holdable
from s3store.ui.problems import explain
from s3store.ui.visit import Visit


def show(visit: Visit) -> Response:
    """The policy, with a box for each of the other three pages."""
    policy, problem = None, None
    try:
        policy = visit.archive.retention.get()
    except CorruptError as damage:  # The holds are still worth showing.
        problem = explain(damage)
    return visit.render("retention", policy=policy, problem=problem, exists=visit.archive.exists())


def space(visit: Visit) -> Response:
    """The bytes and the records of each collection."""
    sizes, records = Counter[str](), Counter[str]()
    labels = {kind.folder: kind.plural or kind.folder for kind in every()}
    labels["trash"] = "trash"
    for row in visit.archive.du():
        sizes[labels[row.collection]] += row.bytes
        records[labels[row.collection]] += row.records
    return visit.render("space", sizes=sizes, records=records)


def cleanup(visit: Visit) -> Response:
    """What a dry run of `gc` would remove."""
    report = visit.archive.gc(dry_run=True)
    names = {word: kind.name for kind in every() for word in (kind.folder, kind.name)}
    page = visit.page_of(report.items)
    return visit.render("cleanup", report=report, page=page, names=names, holdable=holdable())
