"""A checkpoint as a step: what led to it from its parent, and what was to follow."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.checkpoints.reading import Checkpoint
from s3store.journal import forms
from s3store.readable import langgraph, tasks
from s3store.readable.tasks import Task


@dataclass(frozen=True, slots=True)
class Step:
    """A checkpoint for people to read, with LangGraph's values decoded.

    Attributes:
        state: The saved state. For LangGraph, its channels without those that only choose the next
            node.
        writes: Its pending writes.
        tasks: The nodes that were to run next, and what became of each.
        previous: The parent, if that is stored. Its own `previous` is not filled in.
        nodes: The nodes whose work it saved.
        deltas: What was written to each delta channel since the parent. States seldom hold those.
    """

    id: str
    namespace: str
    parent: str | None
    created_at: datetime
    metadata: Any
    state: Any
    writes: Any
    tasks: list[Task]
    previous: "Step | None" = None
    nodes: list[str] = field(default_factory=list)
    deltas: dict[str, list[Any]] = field(default_factory=dict)


def step(
    plain: PlainThread, checkpoint: Checkpoint, parent: Checkpoint | None, *, replay: bool = False
) -> Step:
    """The step from the parent. With `replay`, its state has the delta channels too."""
    found = _alone(plain, checkpoint, replay)
    if parent is None:
        return found
    found = replace(found, previous=(previous := _alone(plain, parent, False)))
    if not plain.is_langgraph:
        return found
    ran = [task for task in previous.tasks if task.status == "done"] or previous.tasks
    by_nodes = found.metadata.get("source") == "loop"
    nodes = [*dict.fromkeys(task.node for task in ran if task.node and by_nodes)]
    return replace(found, nodes=nodes, deltas=_deltas(plain, checkpoint, parent))


def tasks_of(plain: PlainThread, checkpoint: Checkpoint) -> list[Task]:
    """The tasks that a checkpoint leads to, with those of a resume that has saved no step yet."""
    if not plain.is_langgraph:
        return []
    writes = dict(checkpoint.writes)
    for attempt in [attempt for attempt in checkpoint.attempts if attempt.label][-1:]:
        writes |= attempt.writes.get((checkpoint.namespace, checkpoint.id), {})
    stored = tasks.routing(langgraph.channels(checkpoint._document.tree))
    channels = {name: forms.VALUE.unpack(checkpoint._key, tree) for name, tree in stored.items()}
    return tasks.tasks(plain.value(channels), plain.value(writes))


def _alone(plain: PlainThread, checkpoint: Checkpoint, replay: bool) -> Step:
    state = plain.channels(checkpoint, replay="all" if replay else None)
    writes = plain.value(checkpoint.writes)
    if plain.is_langgraph:
        state = {name: value for name, value in state.items() if not tasks.is_routing(name)}
    return Step(
        id=checkpoint.id,
        namespace=checkpoint.namespace,
        parent=checkpoint.parent,
        created_at=plain.time(checkpoint),
        metadata=plain.value(checkpoint.metadata),
        state=state,
        writes=[*writes.values()] if plain.is_langgraph else writes,
        tasks=tasks_of(plain, checkpoint),
    )


def _deltas(plain: PlainThread, child: Checkpoint, parent: Checkpoint) -> dict[str, list[Any]]:
    """What was written to each delta channel between the parent and the child.

    A parent's writes may be for another child, so they count only if the version has moved.
    """
    written = langgraph.writes_by_channel(parent.writes)
    old, new = (langgraph.versions(each.state) for each in (parent, child))
    return {
        name: [plain.value(write.value) for write in written.get(name, ())]
        if old.get(name) != new.get(name)
        else []
        for each in (parent, child)
        for name in langgraph.delta_channels(each.state, plain.value(each.metadata))
    }
