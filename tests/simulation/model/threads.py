"""A thread of checkpoints, with its logs."""

from copy import copy
from typing import NamedTuple

from s3store import LogTakenError
from s3store.errors import InvalidValueError, NotFoundError, StaleError
from tests.simulation.model.record import Record, Trashed


class Checkpoint(NamedTuple):
    id: str
    text: str
    parent: str | None
    writes: tuple
    logs: tuple
    """The name of each log that it holds a beginning of, and how many entries."""


class Log(NamedTuple):
    entries: tuple
    source: str | None
    shared: int
    """How many of the entries are the source's."""
    first: str
    """The text of the save that began it, which tells it from an earlier log of its name."""


class Thread(Record):
    def empty(self):
        super().empty()
        self.checkpoints, self.logs = {}, {}
        self.order = {}
        """The version at which each checkpoint was saved."""
        self.first = None
        """The text of the first save, which tells the thread from an earlier one with its id."""

    def save(self, id, text, parent, if_latest, log):
        if if_latest not in (None, next(reversed(self.checkpoints), "")):
            raise StaleError
        if parent and parent not in self.checkpoints:
            raise NotFoundError
        logs = (self._extend(text, *log),) if log else ()
        replaced = self.checkpoints.pop(id, None)
        writes = replaced.writes if replaced else ()
        self.checkpoints[id] = Checkpoint(id, text, parent, writes, logs)
        self.order[id] = self.version = self.following(self.version)
        self.first = self.first or text

    def _extend(self, entry, name, start, source):
        log = self.logs.get(name) or self._branch(source, start, entry)
        if len(log.entries) != start:
            raise LogTakenError if len(log.entries) > start else InvalidValueError
        self.logs[name] = log._replace(entries=(*log.entries, entry))
        return name, start + 1

    def _branch(self, source, start, text):
        entries = self.logs[source].entries[:start] if source in self.logs else ()
        while entries and self.logs[source].shared >= len(entries):
            source = self.logs[source].source
        return Log(entries, source if entries else None, len(entries), text)

    def add_writes(self, id, text):
        self.require(id in self.checkpoints)
        checkpoint = self.checkpoints[id]
        self.checkpoints[id] = checkpoint._replace(writes=(*checkpoint.writes, text))
        self.version = self.following(self.version)

    def get(self):
        return self.history()[0]

    def history(self):
        self.require()
        return [*reversed(self.checkpoints.values())]

    def log(self, name):
        self.require(name in self.logs)
        return [*self.logs[name].entries]

    def evidence(self):
        return {("checkpoints", saved.text) for saved in self.checkpoints.values()}

    def whole(self):
        logs = {name: self.log(name) for saved in self.history() for name, _ in saved.logs}
        return self.history(), logs, self.updated()

    def prune(self, keep):
        self.require()
        if doomed := [*self.checkpoints][:-keep]:
            self.require_free()
            for id in doomed:
                del self.checkpoints[id], self.order[id]
            self.logs = _held(self.logs, self.checkpoints)
        return len(doomed)

    def trim(self, keep, id):
        """With an id, what is pruned becomes that entry of the trash."""
        before = {name: copy(getattr(self, name)) for name in self.fields}
        if not (keep and self.prune(keep)):
            raise StaleError
        if id:
            gone = before["checkpoints"].keys() - self.checkpoints.keys()
            self.trash += (Trashed(id, False, self.highest, _only(before, gone)),)

    def merge(self, entry):
        """Put pruned checkpoints back. Returns the entry with those whose ids are taken."""
        ids = entry.content["checkpoints"].keys()
        part, taken = (
            _only(entry.content, ids - self.checkpoints.keys()),
            ids & self.checkpoints.keys(),
        )
        if not part["checkpoints"] or self.first not in (None, part["first"]):
            raise StaleError
        logs = self.logs.copy()
        for name, log in part["logs"].items():
            shorter, longer = sorted((log, logs.get(name, log)), key=lambda log: len(log.entries))
            if shorter != longer._replace(entries=longer.entries[: len(shorter.entries)]):
                raise StaleError
            logs[name] = longer
        latest = next(reversed(self.checkpoints), None)
        self.logs, self.order, self.first = logs, self.order | part["order"], part["first"]
        merged = self.checkpoints | part["checkpoints"]
        self.checkpoints = {id: merged[id] for id in sorted(merged, key=self.order.get)}
        if latest != next(reversed(self.checkpoints)):
            self.version = self.following(self.version or part["version"])
        return entry._replace(content=_only(entry.content, taken)) if taken else None

    def listed(self):
        return len(self.checkpoints) if self.exists else None


def _only(content, ids):
    """A thread's content with only these checkpoints."""
    checkpoints = {id: saved for id, saved in content["checkpoints"].items() if id in ids}
    order = {id: content["order"][id] for id in checkpoints}
    return content | {
        "checkpoints": checkpoints,
        "order": order,
        "logs": _held(content["logs"], checkpoints),
    }


def _held(logs, checkpoints):
    """Only the entries that a checkpoint holds, itself or through a branch."""
    held = {}
    for checkpoint in checkpoints.values():
        for name, length in checkpoint.logs:
            while name:
                held[name] = max(length, held.get(name, 0))
                name, length = logs[name].source, logs[name].shared
    return {
        name: log._replace(entries=log.entries[: held[name]])
        for name, log in logs.items()
        if name in held
    }
