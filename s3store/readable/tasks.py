"""What the nodes of a LangGraph graph did after a checkpoint, as its state and its writes tell."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from s3store.readable import langgraph

_INPUT, _EDGE, _JOIN, _SENDS = "__start__", "branch:to:", "join:", "__pregel_tasks"
_INTERRUPT, _ERROR = langgraph.STOPS
_ANSWERS = "__resume__"
_CONTROL = {_INTERRUPT, _ANSWERS, _ERROR, "__error_source_node__"}
_BY_SEND = re.compile(r"~__pregel_push, ([0-9]{1,10})\b")


@dataclass(frozen=True, slots=True)
class Task:
    """One run of a LangGraph node that a checkpoint leads to.

    Attributes:
        node: The node's name. A `@task` of the functional API stores none.
        status: `waiting` if it has stored nothing: it is running, is at a breakpoint, or was
            stopped.
        questions: What it last passed to `interrupt`. These are open only while it is `paused`.
        answers: The values with which it has been resumed.
        error: What it last raised, even if a later try succeeded.
    """

    node: str | None
    status: Literal["waiting", "paused", "failed", "done"]
    questions: list[Any] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    error: Any = None


def is_routing(channel: Any) -> bool:
    """Whether a channel only tells LangGraph which nodes to run next."""
    return type(channel) is str and (channel == _SENDS or channel.startswith((_EDGE, _JOIN)))


def any_due(channels: Mapping[Any, Any]) -> bool:
    """Whether an input, an edge or a `Send` has yet to start its node. A join is not noticed."""
    return _INPUT in channels or any(map(_is_edge, channels)) or bool(channels.get(_SENDS))


def any_join(names: Iterable[Any]) -> bool:
    """Whether one of these channels is a join's, at which a node waits for several others."""
    return any(str(name).startswith(_JOIN) for name in names)


def routing(channels: Mapping[Any, Any]) -> dict[Any, Any]:
    """The channels that `tasks` needs, so that no others have to be decoded for it."""
    return {name: value for name, value in channels.items() if is_routing(name) or name == _INPUT}


def tasks(channels: Mapping[Any, Any], writes: Mapping[Any, Any]) -> list[Task]:
    """The tasks in a checkpoint's plain channels and pending writes."""
    due: list[str | None] = [name.removeprefix(_EDGE) for name in channels if _is_edge(name)]
    sent = [_node_of(send) for send in _listed(channels.get(_SENDS))]
    due += sent
    found = []
    for path, rows in _by_task(writes):
        node, send = langgraph.node_at(path), _BY_SEND.match(path)
        if send and int(send[1]) < len(sent):
            node = sent[int(send[1])]
        if node in due:
            due.remove(node)
        found.append(_task(node, rows))
    if _INPUT in channels and not found:  # An entrypoint takes the input under its own name.
        due.append(_INPUT)
    return found + [Task(node, "waiting") for node in due]


def _by_task(writes: Mapping[Any, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each task's path, and its writes by channel. A write without a path is of no task."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for key, write in writes.items():
        match key, write:
            case (str(task), _), {"path": str(path), "channel": str(name), "value": _} if path:
                found.setdefault((path, task), {})[name] = write
    return [(path, found[path, task]) for path, task in sorted(found)]


def _task(node: str | None, rows: dict[str, Any]) -> Task:
    written = {channel: write["value"] for channel, write in rows.items()}
    asked = _listed(written.get(_INTERRUPT))
    questions = [each.get("value") if type(each) is dict else each for each in asked]
    told = questions, _listed(written.get(_ANSWERS)), written.get(_ERROR)
    if written.keys() - _CONTROL:
        return Task(node, "done", *told)
    if _ERROR in written and (not asked or _failed_after_asking(rows)):
        was_stopped = str(written[_ERROR]).startswith("CancelledError(")
        return Task(node, "waiting") if was_stopped else Task(node, "failed", *told)
    return Task(node, "paused" if asked else "waiting", *told)


def _failed_after_asking(rows: dict[str, Any]) -> bool:
    """Whether a task's last error came after its last interrupt."""
    match rows[_INTERRUPT].get("at"), rows[_ERROR].get("at"):
        case float(asked), float(failed) if asked != failed:
            return failed > asked
    # Imported writes and those of 0.1.0 have no times. Only their order is known.
    return _ANSWERS in rows or [*rows][-1] == _ERROR


def _is_edge(channel: Any) -> bool:
    return type(channel) is str and channel.startswith(_EDGE)


def _node_of(send: Any) -> str | None:
    return node if type(send) is dict and type(node := send.get("node")) is str else None


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]
