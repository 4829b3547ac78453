"""A thread of checkpoints, with its logs."""

from typing import NamedTuple

from s3store import LogTakenError
from s3store.errors import InvalidValueError, NotFoundError, StaleError
from tests.simulation.model.record import Record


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


class Thread(Record):
    def empty(self):
        super().empty()
        self.checkpoints, self.logs = {}, {}

    def save(self, id, text, parent, if_latest, log):
        if if_latest not in (None, next(reversed(self.checkpoints), "")):
            raise StaleError
        if parent and parent not in self.checkpoints:
            raise NotFoundError
        logs = (self._extend(text, *log),) if log else ()
        replaced = self.checkpoints.pop(id, None)
        writes = replaced.writes if replaced else ()
        self.checkpoints[id] = Checkpoint(id, text, parent, writes, logs)
        self.version = self.following(self.version)

    def _extend(self, entry, name, start, source):
        log = self.logs.get(name) or self._branch(source, start)
        if len(log.entries) != start:
            raise LogTakenError if len(log.entries) > start else InvalidValueError
        self.logs[name] = log._replace(entries=(*log.entries, entry))
        return name, start + 1

    def _branch(self, source, start):
        entries = self.logs[source].entries[:start] if source in self.logs else ()
        while entries and self.logs[source].shared >= len(entries):
            source = self.logs[source].source
        return Log(entries, source if entries else None, len(entries))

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
                del self.checkpoints[id]
            self._shorten_logs()
        return len(doomed)

    def _shorten_logs(self):
        """Keep only the entries that a checkpoint holds, itself or through a branch."""
        held = {}
        for checkpoint in self.checkpoints.values():
            for name, length in checkpoint.logs:
                while name:
                    held[name] = max(length, held.get(name, 0))
                    _, name, length = self.logs[name]
        self.logs = {
            name: log._replace(entries=log.entries[: held[name]])
            for name, log in self.logs.items()
            if name in held
        }

    def trim(self, keep):
        if not (keep and self.prune(keep)):
            raise StaleError

    def listed(self):
        return len(self.checkpoints) if self.exists else None
