"""The retention policy, holds, the space in use, and what `gc` would delete.

The last three read the whole scope, so each is a page of its own, which the first opens in place.
"""

from collections import Counter

from starlette.responses import Response

from s3store.collections import kinds
from s3store.ui.visit import Visit


def show(visit: Visit) -> Response:
    policy = visit.archive.retention.get()
    exists = visit.archive.exists()
    holdable = [*kinds.holdable(), "scope"]
    return visit.render("retention", policy=policy, exists=exists, holdable=holdable)


def holds(visit: Visit) -> Response:
    return visit.render("holds", page=visit.part_of(visit.archive.retention.holds()))


def change_hold(visit: Visit) -> Response:
    retention = visit.archive.retention
    if "id" in visit.query:
        retention.release(visit["kind"], visit["id"])
        return visit.redirect("retention", done="released")
    retention.hold(visit.typed("kind"), visit.typed("id").strip(), visit.typed("reason").strip())
    return visit.redirect("retention", done="held")


def space(visit: Visit) -> Response:
    sizes, records = Counter[str](), Counter[str]()
    labels = {kind.folder: kind.plural or kind.folder for kind in kinds.every()}
    labels["trash"] = "trash"
    for row in visit.archive.du():
        sizes[labels[row.collection]] += row.bytes
        records[labels[row.collection]] += row.records
    return visit.render("space", sizes=sizes, records=records)


def cleanup(visit: Visit) -> Response:
    report = visit.archive.gc(dry_run=True)
    names = {word: kind.name for kind in kinds.every() for word in (kind.folder, kind.name)}
    return visit.render("cleanup", report=report, page=visit.part_of(report.items), names=names)
