"""What each worker was told of each of its turns, and what that promises of the final state."""

from collections import Counter
from contextvars import ContextVar

from s3store import OutcomeUnknownError

ACKNOWLEDGED, REFUSED, FAILED, UNKNOWN = "acknowledged", "refused", "failed later", "unknown"

running = ContextVar("turn", default=None)


def current_turn():
    """The turn that the calling code belongs to, or None on a thread that has lost its context."""
    return running.get()


def causes(error):
    """The error, and all the errors that a framework has wrapped in it."""
    if error is not None:
        yield error
        for inner in getattr(error, "exceptions", ()):
            yield from causes(inner)
        yield from causes(error.__cause__ or error.__context__)


class Turn:
    """One call into the framework."""

    def __init__(self, name, process):
        self.name, self.process = name, process
        self.result = self.error = None
        self.ended = False
        self.interrupted = False
        """Whether it ended in a crash or a cancellation."""
        self.landed = 0
        """How many commits landed that may have carried its writes."""
        self.saved = None
        """Whether it made its first save. Left at None, any commit that landed counts as one.

        A scenario that knows better sets it to False as the turn starts, and to True at the save.
        """
        self.cancel = None
        """Cancels its task, as long as it has one that has not been cancelled."""

    def __repr__(self):
        return f"<{self.name} {self.outcome}{f': {self.error!r}' if self.error else ''}>"

    @property
    def outcome(self):
        if not self.ended or self.interrupted or self.raised(OutcomeUnknownError):
            return UNKNOWN
        if self.error is None:
            return ACKNOWLEDGED
        return FAILED if (self.landed if self.saved is None else self.saved) else REFUSED

    def raised(self, kind):
        return any(isinstance(error, kind) for error in causes(self.error))


def check(turns, names):
    """Assert that the `names` found in the final state are what the `turns` were promised."""
    names = list(names)
    found = Counter(names)
    for turn in turns:
        times = found[turn.name]
        assert times <= 1, f"{turn} is there {times} times: {names}"
        assert times or turn.outcome != ACKNOWLEDGED, f"{turn} is lost: {names}"
        assert not times or turn.outcome != REFUSED, f"{turn} left something: {names}"
