"""A thread as a conversation: the messages in its latest state, each with the time of its step.

A graph is one namespace of the thread, and a channel is one item of its state. Threads of other
frameworks read the same way, as one graph whose values need no decoding.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from s3store.codec import Tree
from s3store.collections.checkpoints import ancestry
from s3store.collections.checkpoints.collection import Checkpoints
from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.checkpoints.reading import Checkpoint
from s3store.collections.kinds import Snapshot
from s3store.journal import forms
from s3store.readable import MessageList, ReadableMessage, langgraph, states, translate
from s3store.readable.form import PLACE

_STEPS_DATED = 2000
"""How many checkpoints back to look for the one that added a message."""
_DECODED_WHOLE = 2048
"""A longer snapshot of a delta channel is stored in pieces."""


class ThreadMessages(MessageList):
    """The messages of a thread's latest state, and of any subgraph that is adding to them now.

    With `subgraphs`, or if there are no others, it has those of every call of a subgraph too.
    """

    def __init__(self, snapshot: Snapshot, subgraphs: bool) -> None:
        view, checkpoints = snapshot.view, Checkpoints._as_of(snapshot)
        latest, seen = ancestry.latest_ids(view), dict[str, Any]()
        plain = PlainThread(checkpoints, view.id)
        graph = partial(_Graph, checkpoints, plain, seen)
        self._graphs = [graph("")] if "" in latest else []
        found = [message for root in self._graphs for message in root.messages]
        # A caller's namespace is the start of its subgraph's, so it comes first.
        inner = sorted(name for name in latest if name)
        if subgraphs or not found:
            found = self._with_calls(found, map(graph, inner))
        elif plain.is_langgraph:  # Its checkpoints' ids rise with time.
            running = (graph(name) for name in inner if latest[name] > latest[""])
            self._graphs += [call for call in running if call.carries_on]
            found = [message for each in self._graphs for message in each.messages]
        super().__init__(found)

    def _date(self, start: int) -> None:
        for graph in self._graphs:
            graph.date(start)

    def _with_calls(
        self, outer: list[ReadableMessage], graphs: Iterable["_Graph"]
    ) -> list[ReadableMessage]:
        """The outer messages, with those of each call together at the time when it began."""
        if not (calls := [graph for graph in graphs if graph.messages]):
            return outer
        self._graphs += calls
        self._date(0)
        times = [message.created_at for message in outer]
        before: list[list[ReadableMessage]] = [[] for _ in range(len(outer) + 1)]
        for call in sorted(calls, key=lambda call: call.messages[0].created_at):
            before[bisect_right(times, call.messages[0].created_at)] += call.messages
        return [m for n, inner in enumerate(before) for m in chain(inner, outer[n : n + 1])]


class _Channel(NamedTuple):
    items: list[Any]
    """Its messages as plain values."""
    messages: dict[int, ReadableMessage]
    """The translations of those that no earlier channel has, by their index among the items."""
    indexes: dict[str | None, int]
    """The index of each item that has an id."""


class _Graph:
    """One namespace. Its `messages` leave out those in `seen`, to which it adds its own."""

    def __init__(
        self, checkpoints: Checkpoints, plain: PlainThread, seen: dict[str, Any], name: str
    ) -> None:
        self._plain, self._name = plain, name
        self._latest = latest = checkpoints.get(plain.thread.id, namespace=name)
        self._now = self._time(latest)
        self._lineage = partial(checkpoints.lineage, plain.thread.id, latest.id, namespace=name)
        self._channels = {
            channel: self._translated(channel, items, seen)
            for channel, items in self._lists_of_messages().items()
        }
        self.messages = [m for c in self._channels.values() for m in c.messages.values()]
        self.carries_on = any(len(c.messages) < len(c.items) for c in self._channels.values())
        """Whether it was given messages of its caller's, to which it adds."""
        self._dated_from: float = float("inf")

    def date(self, start: int) -> None:
        """Give each message from that position on the time of the first checkpoint to hold it."""
        if start >= self._dated_from:
            return
        self._dated_from = start
        # Of each channel, the first index that needs a time, until a checkpoint ends before it.
        wanted = {
            name: min(indexes)
            for name, channel in self._channels.items()
            if (indexes := [n for n, m in channel.messages.items() if m.position >= start])
        }
        times: dict[str, dict[int, datetime]] = {name: {} for name in wanted}
        later = self._now
        for step in islice(self._lineage(), _STEPS_DATED) if wanted else ():
            for name in [*wanted]:
                for index, time in self._ends(name, step, later):
                    times[name][index] = time
                    if index < wanted.get(name, 0):
                        del wanted[name]
            if not wanted:
                break
            later = self._time(step)
        for name, found in times.items():
            channel, time = self._channels[name], self._now
            for index in reversed(range(len(channel.items))):
                time = min(time, found.get(index, time))
                if message := channel.messages.get(index):
                    message.created_at = min(message.created_at, time)

    def _lists_of_messages(self) -> dict[str, list[Any]]:
        found = states.lists_of_messages(self._plain.channels(self._latest, replay=True))
        # A step that was interrupted has already saved the writes of its tasks that finished.
        for name, writes in langgraph.writes_by_channel(self._latest.writes).items():
            written = langgraph.written(self._plain.value(writes)) if name in found else []
            if written and all(map(langgraph.id_of, found[name] + written)):
                found[name] = langgraph.merged(found[name] + written)
        return found

    def _translated(self, name: str, items: list[Any], seen: dict[str, Any]) -> _Channel:
        """A message without an id of its own is known by its channel and its index."""
        channel, mine = _Channel(items, {}, {}), dict[str, Any]()
        for index, item in enumerate(items):
            id, place = langgraph.id_of(item), f"{PLACE}{name}/{index}"
            channel.indexes[id] = index
            if id in seen or (id is None and place in seen and seen[place] == item):
                continue
            if id is None or id in mine:
                id = f"{place}@{self._name}" if self._name else place
            mine[id] = item
            message = channel.messages[index] = translate(states.spelled_out(item), id=id)
            message.created_at = self._now
            if self._name and not message.agent and message.role == "assistant":
                message.agent = langgraph.node_of(self._name)
        seen |= mine
        return channel

    def _ends(self, name: str, step: Checkpoint, later: datetime) -> Iterator[tuple[int, datetime]]:
        """Indexes of the channel, each with a time by which it had the messages up to there.

        The step's writes count from the `later` step, and its state from its own time.
        """
        channel = self._channels[name]
        writes = langgraph.writes_by_channel(step.writes).get(name, ())
        ends = [(self._plain.value(_last_of(write)), 0, later) for write in writes]
        for item, length, time in (*ends, (*self._last_in_state(name, step), self._time(step))):
            if (id := langgraph.id_of(item)) and id in channel.indexes:
                yield channel.indexes[id], time
            elif length and channel.items[length - 1 : length] == [item]:
                yield length - 1, time

    def _last_in_state(self, name: str, step: Checkpoint) -> tuple[Any, int]:
        """The channel's last message at a step, and how many it had, or 0 if that is not known.

        It looks into the state's JSON and decodes only that message, so a step costs little.
        """
        plain, tree = self._plain, step._document.tree
        stored = (langgraph.channels(tree) if plain.is_langgraph else states.channels(tree)).get(
            name
        )

        def decoded(tree: Tree) -> Any:
            return plain.value(forms.VALUE.unpack(step._key, tree))

        match stored:
            case ["$tuple", "pieces", [*_, piece]]:  # Each piece is one message.
                return decoded(piece), 0
            case ["$tuple", "msgpack", str(text)] if len(text) < _DECODED_WHOLE:
                if entries := plain.transcript(step, value := decoded(stored)):
                    return plain.message_in(entries[-1]), 0
                return _last_of(value), 0
            case [first, *_] if not (type(first) is str and first.startswith("$")):
                return decoded(stored[-1]), len(stored)
        return None, 0

    def _time(self, step: Checkpoint) -> datetime:
        """When the step ended. LangGraph notes that itself, as it may save the step later."""
        noted = langgraph.time_of(step._document.tree) if self._plain.is_langgraph else None
        return noted or step.created_at


def _last_of(value: Any) -> Any:
    return value[-1] if type(value) is list and value else value
