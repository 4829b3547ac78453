"""A thread's checkpoints for people and other programs to read, with LangGraph's values decoded."""

from datetime import datetime
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from s3store.collections.checkpoints import reading
from s3store.collections.checkpoints.attempts import Attempt
from s3store.collections.checkpoints.reading import Checkpoint
from s3store.journal import forms
from s3store.readable import langgraph, states

if TYPE_CHECKING:
    from s3store.collections.checkpoints.collection import Checkpoints


class PlainThread:
    """Decodes the values of one thread. Those of any other framework are plain already."""

    def __init__(self, checkpoints: "Checkpoints", thread_id: str) -> None:
        self._checkpoints, self.thread = checkpoints, checkpoints.thread(thread_id)
        self.is_langgraph = self.thread.framework == langgraph.FRAMEWORK
        self._values = langgraph.Values()
        self.log = cache(lambda space, name: checkpoints.log(thread_id, name, namespace=space))
        """Given a namespace and a name, the stored entries of that log. Each is read once."""

    def value(self, stored: Any) -> Any:
        """A state, metadata, writes or a log's entry, decoded where it stands."""
        return self._values.plain(stored) if self.is_langgraph else stored

    def fields(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The checkpoint's public fields, decoded, without its state."""
        public = {name: value for name, value in vars(checkpoint).items() if name[0] != "_"}
        public.pop("state", None)
        return public | {
            "metadata": self.value(checkpoint.metadata),
            "writes": self.value(checkpoint.writes),
            "attempts": [Attempt(*self.value([*attempt])) for attempt in checkpoint.attempts],
        }

    def whole(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The checkpoint's fields with its state, and the entries that it holds of each log."""
        logs = {
            name: self.value(self.log(checkpoint.namespace, name)[:length])
            for name, length in checkpoint.logs.items()
        }
        return self.fields(checkpoint) | {"state": self.state(checkpoint), "logs": logs}

    def state(self, checkpoint: Checkpoint) -> Any:
        """The whole state, with all that LangGraph keeps outside it put in."""
        state = self.value(checkpoint.state)
        if self.is_langgraph and type(state) is dict:
            return state | {"channel_values": self.channels(checkpoint, replay="all")}
        return state

    def channels(
        self, checkpoint: Checkpoint, *, replay: Literal["all", "messages"] | None = None
    ) -> Any:
        """The state without LangGraph's bookkeeping, and with each transcript's messages.

        `replay` adds delta channels, which takes reading earlier checkpoints. The reducer is not
        stored, so one that holds no messages is given as its last snapshot and the writes since.
        """
        if not self.is_langgraph:
            return checkpoint.state
        found = self.value(langgraph.channels(checkpoint.state))
        for name, value in found.items():
            if (entries := self.transcript(checkpoint, value)) is not None:
                found[name] = [*map(self.message_in, entries)]
        if replay:
            deltas = langgraph.delta_channels(checkpoint.state, self.value(checkpoint.metadata))
            likely = states.worth_replaying(deltas, found)
            history = self._history(checkpoint, deltas if replay == "all" else likely)
            replayed = {name: langgraph.replayed(**history[name]) for name in likely}
            if replay == "all":
                found |= {n: {langgraph.CLASS: "DeltaChannel"} | h for n, h in history.items()}
            found |= states.lists_of_messages(replayed)
        return found

    def time(self, checkpoint: Checkpoint) -> datetime:
        """When the step ended. LangGraph notes that itself, as it may save the step later."""
        noted = langgraph.time_of(checkpoint._document.tree) if self.is_langgraph else None
        return noted or checkpoint.created_at

    def transcript(self, checkpoint: Checkpoint, value: Any) -> list[Any] | None:
        """The entries of the log that a channel's value points to; None for any other value."""
        match value:
            case [str(name), int(length)] if checkpoint.logs.get(name) == length:
                return self.log(checkpoint.namespace, name)[:length]
        return None

    def message_in(self, entry: Any) -> Any:
        """The plain message in an entry of a transcript."""
        return self.value(entry.get("value", entry) if type(entry) is dict else entry)

    def read_ahead(self, count: int) -> None:
        """Cache the last `count` checkpoints for a walk back, if the thread's journal is pinned."""
        if pinned := self._checkpoints._pinned:
            reading.read_ahead(pinned.view, count)

    def _history(self, checkpoint: Checkpoint, names: list[str]) -> dict[str, dict[str, Any]]:
        """Each delta channel's last `snapshot`, or None, and the `writes` since."""
        self.read_ahead(langgraph.steps_since_snapshot(self.value(checkpoint.metadata), names))
        snapshots: dict[str, Any] = {}
        backwards: dict[str, list[Any]] = {name: [] for name in names}
        lineage = self._checkpoints.lineage(
            self.thread.id, checkpoint.id, namespace=checkpoint.namespace
        )
        for step in islice(lineage, 1, None) if names else ():
            writes = langgraph.writes_by_channel(step.writes)
            stored = langgraph.channels(step._document.tree)
            for name in backwards.keys() - snapshots.keys():
                backwards[name] += (write.value for write in reversed(writes.get(name, ())))
                if name in stored:
                    snapshots[name] = forms.VALUE.unpack(step._key, stored[name])
            if len(snapshots) == len(backwards):
                break
        return {
            name: self.value({"snapshot": snapshots.get(name), "writes": found[::-1]})
            for name, found in backwards.items()
        }
