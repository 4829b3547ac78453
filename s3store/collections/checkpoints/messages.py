"""A thread as a conversation: the messages in its latest state, each with its time and its agent.

A graph is one namespace of the thread, and a channel is one item of its state. Threads of other
frameworks read the same way, as one graph whose values need no decoding.
"""

import math
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from s3store.collections.checkpoints import ancestry, pending, sharing
from s3store.collections.checkpoints.collection import Checkpoints
from s3store.collections.checkpoints.origins import STEPS, Origins
from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.kinds import PinnedJournal
from s3store.journal.view import View
from s3store.readable import MessageList, ReadableMessage, langgraph, states, translate
from s3store.readable.form import PLACE

_UNNAMED = ("__start__", "agent", "model", "tools")
"""Nodes that every prebuilt agent has, so that their names tell no agent from another."""
_RECENT = 64
"""To find the times of up to this many last messages, no checkpoints need be read ahead."""


class ThreadMessages(MessageList):
    """The messages of a thread's latest state, and of any subgraph that is adding to them now.

    With `subgraphs`, or if there are no others, it has those of every call of a subgraph too.
    """

    def __init__(self, pinned: PinnedJournal, subgraphs: bool) -> None:
        view, checkpoints = pinned.view, Checkpoints._as_of(pinned)
        latest, seen = ancestry.latest_ids(view), dict[str, Any]()
        self._plain = plain = PlainThread(checkpoints, view.id)
        graph = partial(_Graph, checkpoints, plain, seen)
        self._traced_from = math.inf
        self._graphs = [graph("")] if "" in latest else []
        found = [message for root in self._graphs for message in root.messages]
        # A caller's namespace is the start of its subgraph's, so it comes first.
        inner = sorted(name for name in latest if name)
        if subgraphs or not found:
            found = self._with_calls(found, map(graph, _worth_loading(view, plain, inner, seen)))
        elif plain.is_langgraph:  # Its checkpoints' ids rise with time.
            running = (graph(name) for name in inner if latest[name] > latest[""])
            self._graphs += [call for call in running if call.carries_on]
            found = [message for each in self._graphs for message in each.messages]
        super().__init__(found)

    def _trace(self, start: int) -> bool:
        if start >= self._traced_from:
            return False
        self._traced_from = start
        total = sum(len(graph.messages) for graph in self._graphs)
        if (back := total - start) > _RECENT:
            steps = self._plain.thread.checkpoint_count * back // total
            self._plain.read_ahead(min(steps, STEPS))
        for graph in self._graphs:
            graph.trace(start)
        return True

    def _with_calls(
        self, outer: list[ReadableMessage], graphs: Iterable["_Graph"]
    ) -> list[ReadableMessage]:
        """The outer messages, with those of each call together at the time when it began."""
        if not (calls := [graph for graph in graphs if graph.messages]):
            return outer
        self._graphs += calls
        self._trace(0)
        times = [message.created_at for message in outer]
        before: list[list[ReadableMessage]] = [[] for _ in range(len(outer) + 1)]
        for call in sorted(calls, key=lambda call: call.messages[0].created_at):
            before[bisect_right(times, call.messages[0].created_at)] += call.messages
        return [m for n, inner in enumerate(before) for m in chain(inner, outer[n : n + 1])]


class _Channel(NamedTuple):
    origins: Origins
    messages: dict[int, ReadableMessage]
    """Those that no earlier channel has, by their index in the channel."""


class _Graph:
    """One namespace. Its `messages` leave out those in `seen`, to which it adds its own."""

    def __init__(
        self, checkpoints: Checkpoints, plain: PlainThread, seen: dict[str, Any], name: str
    ) -> None:
        self._plain, self._name = plain, name
        self._latest = latest = checkpoints.get(plain.thread.id, namespace=name)
        self._now = plain.time(latest)
        self._lineage = partial(checkpoints.lineage, plain.thread.id, latest.id, namespace=name)
        lists = self._lists_of_messages()
        self._channels = [self._translated(name, items, seen) for name, items in lists.items()]
        self.messages = [m for channel in self._channels for m in channel.messages.values()]
        self.carries_on = len(self.messages) < sum(map(len, lists.values()))
        """Whether it was given messages of its caller's, to which it adds."""

    def trace(self, start: int) -> None:
        """Give each message from that position on its time, and its node if it names no agent."""
        for origins, messages in self._channels:
            wanted = {n: message for n, message in messages.items() if message.position >= start}
            found = origins.since(min(wanted), self._lineage(), self._now) if wanted else ()
            for index, (time, node) in found:
                if message := wanted.get(index):
                    message.created_at = time
                    _name(message, node)

    def _lists_of_messages(self) -> dict[str, list[Any]]:
        found = states.lists_of_messages(self._plain.channels(self._latest, replay="messages"))
        # A step that was interrupted has already saved the writes of its tasks that finished.
        for name, writes in langgraph.writes_by_channel(self._latest.writes).items():
            written = langgraph.written(self._plain.value(w.value) for w in writes if name in found)
            # Ids show that the channel merges its writes. A message given as a pair may lack one.
            known = written and (found[name] or written)
            if any(map(langgraph.id_of, known)) and all(map(langgraph.id_of, written)):
                found[name] = langgraph.merged(found[name] + written)
        return found

    def _translated(self, name: str, items: list[Any], seen: dict[str, Any]) -> _Channel:
        """A message without an id of its own is known by its channel and its index."""
        channel, mine = _Channel(Origins(self._plain, name, items), {}), dict[str, Any]()
        for index, item in enumerate(items):
            id, place = langgraph.id_of(item), f"{PLACE}{name}/{index}"
            if id in seen or (id is None and place in seen and seen[place] == item):
                continue
            if id is None or id in mine:
                id = f"{place}@{self._name}" if self._name else place
            mine[id] = item
            message = channel.messages[index] = translate(states.spelled_out(item), id=id)
            message.created_at = self._now
            if self._name:
                message.subgraph = self._name
                _name(message, langgraph.node_of(self._name))
        seen |= mine
        return channel


def _worth_loading(
    view: View, plain: PlainThread, names: list[str], seen: Container[str | None]
) -> Iterator[str]:
    """The namespaces, without those whose writes show that all their messages are `seen`.

    A subgraph that is called at each turn of a chat holds the whole chat each time, so to load
    every call would take quadratic time. Its writes are small, except for its input, which is
    skipped if it is borrowed from a state.
    """
    steps: dict[str, list[ancestry.Outline]] = {name: [] for name in names}
    for outline in ancestry.outlines(view) if names else ():
        steps.get(outline.namespace, []).append(outline)
    stored = pending.read(view, [step.key for some in steps.values() for step in some])

    def ids_written(step: ancestry.Outline) -> Iterator[str | None]:
        lines = stored[step.key]
        if step.metadata.get("source") == "input":
            lines = {key: line for key, line in lines.items() if not sharing.lender(view, line)}
        for writes in langgraph.writes_by_channel(pending.values(view, lines)).values():
            values = [plain.value(write.value) for write in writes]
            if states.holds_messages(
                said := langgraph.written(v for v in values if type(v) is not str)
            ):
                yield from map(langgraph.id_of, said)

    for name in names:
        ids = [id for step in steps[name] for id in ids_written(step)]
        if not ids or not all(id in seen for id in ids):
            yield name


def _name(message: ReadableMessage, node: str | None) -> None:
    if not message.agent and message.role == "assistant" and node not in _UNNAMED:
        message.agent = node
