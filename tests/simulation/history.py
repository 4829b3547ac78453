"""Whether the calls on one record, as their callers saw them, are linearizable.

There must be an order that keeps every call between its start and its end, and in which the
model gives the results that the callers got. A call of unknown outcome may stand in that order
or not, but never after a call that settles it. Calls that wrote nothing, by their own account, are
left out. Every text is unique and the record is read at the end, so a lost, doubled or refused
write has no place.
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
    guard: object = None
    until: float = math.inf
    """The time at `end`, as `time` is that at `start`."""
    cancelled: bool = False
    left_at: float = math.inf
    """When the caller left, if `end` has been moved to the last moment at which it may land."""

    def __str__(self):
        under = f" under lease {self.holder}" if self.holder else ""
        under += f" through {self.guard}" if self.guard else ""
        return f"{self.name}{self.args}{under} -> {_shown(self.outcome)}"


class Landing(NamedTuple):
    """A write that the server applied."""

    process: object
    sent: list
    """When this request was sent, and when the first one with the same bytes was."""
    landed: int
    late: bool = False
    """Whether its sender had stopped waiting for it."""


def check(name, model, calls, landings, skew=0):
    tried = set()
    stuck = (math.inf, model, None)

    def settles(later, call):
        """Whether `call`, if it has not taken effect before `later`, never may."""
        if call.outcome is not UNKNOWN or call.left_at > later.start:
            return False
        return (call.cancelled and call.process is later.process) or model.voids(later, call, skew)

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
        for call in sorted(left, key=lambda call: likely[id(call)]):
            if call.start < left[0].end:
                after, outcome = record.after(call)
                unchanged = call.role == "read" or after is record
                if outcome == call.outcome or (call.outcome is UNKNOWN and not unchanged):
                    rest = [c for c in left if c is not call and not settles(call, c)]
                    if search(after, rest):
                        return True
                    if unchanged and len(rest) == len(left) - 1:  # It would fit no better later.
                        return False
        return left[0].outcome is UNKNOWN and search(record, left[1:])

    bounded = [*filter(None, (_bounded(c, landings, model.ordered_by_landing) for c in calls))]
    # Any order of trying finds the same answer. That of landing seldom has to go back.
    likely = {
        id(call): (max((c.landed for c in _carriers(call, landings)), default=call.end), call.start)
        for call in bounded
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
    """The writes that the call's process sent during the call, and their repeats."""
    own = (landing for landing in landings if landing.process is call.process)
    return [landing for landing in own if any(call.start < at < call.end for at in landing.sent)]


def _bounded(call, landings, at_landing):
    """An unknown call can only take effect through a write that its process sent meanwhile."""
    if call.outcome is not UNKNOWN:
        return call
    if not (carriers := _carriers(call, landings)):
        return None
    times = [carrier.landed for carrier in carriers]
    return replace(
        call,
        start=min(times) - 0.5 if at_landing else call.start,
        end=max(times),
        left_at=call.end,
        # Nobody can wait for the outcome of a request that the network still holds.
        cancelled=call.cancelled and not any(carrier.late for carrier in carriers),
    )


def _shown(outcome):
    return outcome.__name__ if isinstance(outcome, type) else repr(outcome)
