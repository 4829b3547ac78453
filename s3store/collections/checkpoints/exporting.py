"""A thread's rows in an export.

Each state and each write may repeat all that came before it, also in a subgraph's namespace. So by
default only the latest checkpoint has those, and the others' are not even built.
"""

from collections.abc import Iterator
from typing import Any

from s3store.collections.checkpoints import ancestry
from s3store.collections.checkpoints.ancestry import SECTION, Outline
from s3store.collections.checkpoints.collection import Checkpoints
from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.kinds import PinnedJournal, Rows, json_text
from s3store.journal.view import View
from s3store.units import moment

_FREE_FORM = {"metadata", "writes", "logs", "state"}
_LEFT_OUT = ("writes", "attempts", "state")


def rows(pinned: PinnedJournal, *, history: bool) -> Rows:
    """The thread's checkpoints, the newest first, and then the entries of its logs."""
    id, checkpoints = pinned.view.id, Checkpoints._as_of(pinned)
    plain, logs = PlainThread(checkpoints, id), set[tuple[str, str]]()
    whole = (
        plain.fields(checkpoint) | {"state": plain.value(checkpoint.state)}
        for checkpoint in checkpoints.history(id, namespace=None)
    )
    for fields in whole if history else _outlines(pinned.view, checkpoints, plain):
        logs.update((fields["namespace"], name) for name in fields["logs"])
        fields |= {name: json_text(fields[name]) for name in fields.keys() & _FREE_FORM}
        yield "checkpoints", fields | {k: None for k in _LEFT_OUT if k not in fields}
    for namespace, name in sorted(logs):
        which = {"thread_id": id, "namespace": namespace, "name": name}
        for position, entry in enumerate(checkpoints.log(id, name, namespace=namespace)):
            data = json_text(plain.value(entry))
            yield "checkpoint_logs", which | {"position": position, "data": data}


def _outlines(view: View, checkpoints: Checkpoints, plain: PlainThread) -> Iterator[dict[str, Any]]:
    """The fields of each checkpoint. The latest is that of the default namespace, if it has any."""
    outlines = [Outline.of(view, row) for row in ancestry.before(view, None, len(view[SECTION]))]
    latest = min(outlines, key=lambda outline: outline.namespace != "", default=None)
    for outline in outlines:
        if outline is latest:
            checkpoint = checkpoints.get(view.id, outline.id, namespace=outline.namespace)
            yield plain.fields(checkpoint) | {"state": plain.state(checkpoint)}
        else:
            yield {
                "thread_id": view.id,
                "id": outline.id,
                "namespace": outline.namespace,
                "parent": outline.parent,
                "metadata": plain.value(outline.metadata),
                "logs": outline.logs,
                "revision": outline.ref.key,
                "created_at": moment(outline.created),
            }
