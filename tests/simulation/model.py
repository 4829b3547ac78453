"""What each kind of record should do, if calls came one at a time and nothing ever failed."""

from s3store.errors import HeldError, LeaseLostError, NotFoundError, StaleError, TooManyError

MAX_ARTIFACTS = 2
FINISHED = "COMPLETE"


class Record:
    """Attributes are immutable values or dicts of them, so that a copy is cheap."""

    ordered_by_landing = True

    def __init__(self):
        self.highest = self.highest_deleted = 0
        self.held, self.holder, self.written = False, None, None
        self.empty()

    def after(self, call):
        """The record after the call, and the call's result or the class of its error."""
        new = object.__new__(type(self))
        new.__dict__ = {k: v.copy() if type(v) is dict else v for k, v in vars(self).items()}
        try:
            if call.holder not in (None, self.holder) and call.role == "write":
                raise LeaseLostError
            result = getattr(new, call.name)(*call.args)
        except (StaleError, LeaseLostError, HeldError, NotFoundError, TooManyError) as error:
            return self, type(error)
        if call.role == "write":
            if vars(new) != vars(self):
                new.written = call.time
            new.holder = call.holder  # Anyone else's write ends a lease.
        return new, result

    def empty(self):
        self.exists, self.version = False, 0

    def require(self, found=True):
        if not (self.exists and found):
            raise NotFoundError

    def require_free(self):
        if self.held:
            raise HeldError

    def following(self, version, expected=None):
        """Versions count up, and something new starts above all that were deleted."""
        if expected not in (None, version):
            raise StaleError
        version = (version or self.highest_deleted) + 1
        self.exists, self.highest = True, max(self.highest, version)
        return version

    def delete(self):
        self.require()
        self.require_free()
        self.highest_deleted = self.highest
        self.empty()

    def lease(self, holder):
        self.holder = holder

    def hold(self):
        self.require()
        self.held = True

    def release(self):
        self.require()
        self.held = False

    def expire(self, cutoff):
        if self.exists and self.written > cutoff:
            raise StaleError
        self.delete()

    def listed(self):
        return self.version if self.exists else None


class Conversation(Record):
    def empty(self):
        super().empty()
        self.messages, self.artifacts, self.outputs = {}, {}, {}

    def append(self, id, text, expected):
        self.version = self.following(self.version, expected)
        self.messages[id or text] = text
        return self.version

    def replace(self, texts, expected):
        self.version = self.following(self.version, expected)
        self.messages = {text: text for text in texts}
        return self.version

    def pop(self, id):
        self.require(id is None or id in self.messages)
        if not self.messages:
            return None
        self.version = self.following(self.version)
        return self.messages.pop(id) if id else self.messages.popitem()[1]

    def read(self, last):
        self.require()
        return self.version, len(self.messages), [*self.messages.values()][-(last or 0) :]

    def contents(self):
        self.require()
        artifacts = {name: versions[-1][1] for name, versions in self.artifacts.items()}
        return [*self.messages.values()], artifacts, self.outputs

    def put(self, name, text, expected, keep):
        versions = self.artifacts.get(name, ())
        version = self.following(versions[-1][0] if versions else 0, expected)
        self.artifacts[name] = (*(versions if keep else versions[:-1]), (version, text))
        if len(self.artifacts) > MAX_ARTIFACTS:
            raise TooManyError("", MAX_ARTIFACTS)
        return version

    def get(self, name):
        self.require(name in self.artifacts)
        return self.artifacts[name][-1]

    def versions(self):
        return {name: [v for v, _ in versions] for name, versions in self.artifacts.items()}

    def remove(self, name):
        version, _ = self.get(name)
        self.require_free()
        self.highest_deleted = max(self.highest_deleted, version)
        del self.artifacts[name]

    def save_output(self, text):
        self.exists, self.outputs["out"] = True, text

    def output(self):
        self.require(self.outputs)
        return self.outputs["out"]


class Run(Record):
    def empty(self):
        super().empty()
        self.saves, self.calls = (), {}

    def save(self, state, text, expected):
        self.version = self.following(self.version, expected)
        self.saves += ((self.version, state, text),)
        return self.version

    def update(self, state):
        return self.save(state, self.get()[2], None)

    def get(self):
        self.require()
        return self.saves[-1]

    def history(self):
        self.require()
        return [*self.saves]

    def add_tool_call(self, id, text):
        self.require()
        self.calls[id or text] = text

    def tool_calls(self):
        self.require()
        return [*self.calls.values()]

    def listed(self, state):
        return self.version if self.exists and state in (None, self.get()[1]) else None

    def expire(self, cutoff):
        if self.get()[1] != FINISHED:
            raise StaleError
        super().expire(cutoff)


class Store(Record):
    def empty(self):
        super().empty()
        self.values = {}

    def set(self, key, number):
        self.exists, self.values[key] = True, number

    def pop(self, key):
        return self.values.pop(key, None)

    def clear(self):
        self.values = {}

    def items(self):
        return [*self.values.items()]

    def transfer(self, source, target):
        before = self.values.get(source, 0), self.values.get(target, 0)
        self.set(source, before[0] - 1)
        self.set(target, before[1] + 1)
        return before

    def listed(self):
        return len(self.values) if self.exists else None


class Thread(Record):
    def empty(self):
        super().empty()
        self.checkpoints = {}

    def save(self, id, text, parent, if_latest):
        if if_latest not in (None, next(reversed(self.checkpoints), "")):
            raise StaleError
        if parent and parent not in self.checkpoints:
            raise NotFoundError
        *_, writes = self.checkpoints.pop(id, [()])
        self.exists, self.checkpoints[id] = True, (id, text, parent, writes)

    def add_writes(self, id, text):
        self.require(id in self.checkpoints)
        *rest, writes = self.checkpoints[id]
        self.checkpoints[id] = (*rest, (*writes, text))

    def get(self):
        return self.history()[0]

    def history(self):
        self.require()
        return [*reversed(self.checkpoints.values())]

    def prune(self, keep):
        self.require()
        doomed = [*self.checkpoints][:-keep]
        for id in doomed:
            self.require_free()
            del self.checkpoints[id]
        return len(doomed)

    def trim(self, keep):
        if not (keep and self.prune(keep)):
            raise StaleError

    def listed(self):
        return len(self.checkpoints) if self.exists else None


class Output(Record):
    """One that no conversation owns."""

    ordered_by_landing = False  # A save that lands late may rank below one that landed before it.

    def save(self, text):
        self.exists, self.text = True, text

    def get(self):
        self.require()
        return self.text

    def listed(self):
        return self.exists or None
