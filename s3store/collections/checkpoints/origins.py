"""When each message of a thread was added, and by which node. Its state says neither.

Going back through the checkpoints, each tells where the list of messages ended at its time. Only a
list's last message is decoded, so that a step costs little at any length.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from s3store.codec import Tree
from s3store.collections.checkpoints.plain import PlainThread
from s3store.collections.checkpoints.reading import Checkpoint
from s3store.journal import forms
from s3store.readable import langgraph, states

STEPS = 2000
"""How many checkpoints back to look."""
_ENDS_BELOW = 4
"""The walk back stops once it has seen the list end before the wanted messages this many times.
Once is not enough, since a step may have written an edit of an old message."""
_DECODED_WHOLE = 2048
"""An encoded channel is decoded only if it is shorter. A longer delta channel comes in pieces."""


class Origin(NamedTuple):
    """The time by which a message was there, and the node that wrote it if that is known."""

    time: datetime
    node: str | None = None


class Origins:
    """The origins of the `items`, which are the messages in one channel of a latest state."""

    def __init__(self, plain: PlainThread, channel: str, items: Sequence[Any]) -> None:
        self._plain, self._channel, self._items = plain, channel, items
        self._indexes: dict[str | None, int] = {
            id: n for n, item in enumerate(items) if (id := langgraph.id_of(item))
        }

    def since(
        self, start: int, lineage: Iterable[Checkpoint], now: datetime
    ) -> Iterator[tuple[int, Origin]]:
        """Each item's origin, from the last back to index `start`. `now` is the latest's time."""
        ends: dict[int, Origin] = {}
        later, below = now, 0
        for step in islice(lineage, STEPS):
            time = self._plain.time(step)
            for index, origin in self._ends(step, time, later):
                ends[index] = origin
                below += index < start
            if below >= _ENDS_BELOW:
                break
            later = time
        # A message was added by the step after which the list first ended at or beyond it. An end
        # that is later than the one above it comes from an edit, and is passed over.
        found, lowest = Origin(now), min(ends, default=0)
        for index in reversed(range(start, len(self._items))):
            if index in ends and ends[index].time <= found.time:
                found = ends[index]
            yield index, found if index >= lowest else Origin(found.time)

    def _ends(
        self, step: Checkpoint, time: datetime, later: datetime
    ) -> Iterator[tuple[int, Origin]]:
        """Where the list ended after each of the step's writes, and then in its own state."""
        for node, value in langgraph.writes_by_channel(step.writes).get(self._channel, ()):
            id = langgraph.id_of(self._plain.value(_last_of(value)))
            if id in self._indexes:
                yield self._indexes[id], Origin(later, node)
        item, length = self._last_in_state(step)
        if (id := langgraph.id_of(item)) in self._indexes:
            yield self._indexes[id], Origin(time)
        elif length and self._items[length - 1 : length] == [item]:
            yield length - 1, Origin(time)

    def _last_in_state(self, step: Checkpoint) -> tuple[Any, int]:
        """The channel's last message at a step, and how many it had, or 0 if that is not known."""
        plain, tree = self._plain, step._document.tree
        channels = langgraph.channels(tree) if plain.is_langgraph else states.channels(tree)

        def decoded(tree: Tree) -> Any:
            return plain.value(forms.VALUE.unpack(step._key, tree))

        match stored := channels.get(self._channel):
            case ["$tuple", "pieces", [*_, piece]]:  # Each piece is one message.
                return decoded(piece), 0
            case ["$tuple", "msgpack", str(text)] if len(text) < _DECODED_WHOLE:
                if entries := plain.transcript(step, value := decoded(stored)):
                    return plain.message_in(entries[-1]), 0
                return _last_of(value), 0
            case [first, *_] if not (type(first) is str and first.startswith("$")):
                return decoded(stored[-1]), len(stored)
        return None, 0


def _last_of(value: Any) -> Any:
    return value[-1] if type(value) is list and value else value
