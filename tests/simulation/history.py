"""Whether the calls on one record, as their callers saw them, are linearizable.

There must be an order that keeps every call between its start and its end, and in which the
model gives the results that the callers got. A call of unknown outcome may stand in that order
or not. Calls that wrote nothing, by their own account, are left out. Every text is unique and the
record is read at the end, so a lost, doubled or refused write has no place.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.simulation.scheduler import Violation

UNKNOWN = "unknown"
MAX_ORDERS = 200_000


@dataclass
class Call:
    name: str
    args: tuple
    role: str
    """A "read", a user's "write", or "upkeep", which neither needs nor ends a lease."""
    holder: str | None
    process: object
    time: float
    start: int
    end: float = math.inf
    outcome: object = UNKNOWN

    def __str__(self):
        under = f" under lease {self.holder}" if self.holder else ""
        return f"{self.name}{self.args}{under} -> {_shown(self.outcome)}"


class Landing(NamedTuple):
    """A write that the server applied."""

    process: object
    sent: int
    landed: int


def check(name, model, calls, landings):
    tried = set()
    stuck = (math.inf, model, None)

    def search(record, left):
        """`left` is in order of ending, so whatever comes next began before its first ended."""
        nonlocal stuck
        if not left:
            return True
        if (key := (*map(id, left), repr(vars(record)))) in tried:
            return False
        tried.add(key)
        if len(tried) > MAX_ORDERS:
            raise TimeoutError(f"The calls on {name} have too many orders to check.")
        if left[0].outcome is not UNKNOWN and len(left) < stuck[0]:
            stuck = (len(left), record, left[0])
        for n, call in sorted(enumerate(left), key=lambda pair: likely[id(pair[1])]):
            if call.start < left[0].end:
                after, outcome = record.after(call)
                unchanged = call.role == "read" or after is record
                if outcome == call.outcome or (call.outcome is UNKNOWN and not unchanged):
                    if search(after, left[:n] + left[n + 1 :]):
                        return True
                    if unchanged:  # Then it would fit no better later.
                        return False
        return left[0].outcome is UNKNOWN and search(record, left[1:])

    bounded = [*filter(None, (_bounded(c, landings, model.ordered_by_landing) for c in calls))]
    # Any order of trying finds the same answer. That of landing seldom has to go back.
    likely = {
        id(call): (max(_carriers(call, landings), default=call.end), call.start) for call in bounded
    }
    if not search(model, sorted(bounded, key=lambda call: call.end)):
        _, record, call = stuck
        raise Violation(
            f"No order of calls explains {name}: {call}, "
            f"where the model gives {_shown(record.after(call)[1])}.\n"
            f"The model got as far as {vars(record)}\n"
            + "\n".join(f"  from {call.start} to {call.end}: {call}" for call in calls)
        )


def _carriers(call, landings):
    """When each write landed that the call's process sent during the call."""
    return [
        landed
        for process, sent, landed in landings
        if process is call.process and call.start < sent < call.end
    ]


def _bounded(call, landings, at_landing):
    """An unknown call can only take effect through a write that its process sent meanwhile."""
    if call.outcome is not UNKNOWN:
        return call
    times = _carriers(call, landings)
    if not times:
        return None
    return replace(call, start=min(times) - 0.5 if at_landing else call.start, end=max(times))


def _shown(outcome):
    return outcome.__name__ if isinstance(outcome, type) else repr(outcome)
