"""Virtual time for real threads: whenever all of them wait, the next action that is due runs."""

import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from tests.frameworks.idleness import others_are_idle

START = 1_800_000_000.0
MAX_STEPS = 50_000
MAX_CPU_SECONDS = 120
MAX_IDLE_SECONDS = 10


class Hang(AssertionError):
    """The workers do not finish."""


@dataclass(eq=False)
class Action:
    """Something that the scheduler will do, on its own thread."""

    label: str
    run: Callable[[], object]
    delay: float | None
    """Seconds from when it was asked for, or None if the scheduler is to draw them."""
    due: float = 0.0
    withdrawn: bool = False
    is_timer: bool = False


class Scheduler:
    def __init__(self, rng):
        self.rng, self.now = rng, 0.0
        self.trace = []
        self._arrived, self._pending = deque(), []

    def log(self, text):
        self.trace.append(f"{self.now:9.4f} {text}")

    def soon(self, label, run, delay=None):
        """Have `run` called after `delay`, or about one trip. The run does not end before it."""
        self._arrived.append(action := Action(label, run, delay))
        return action

    def timer(self, label, run, delay):
        """Have `run` called after `delay`, unless the workers have all finished by then."""
        self._arrived.append(action := Action(label, run, delay, is_timer=True))
        return action

    def long_delay(self):
        """From a few trips to several turns."""
        return 10 ** self.rng.uniform(-1.5, 0.3)

    def run(self, finished):
        """Until `finished()` is true and only timers are left."""
        cpu_limit = time.process_time() + MAX_CPU_SECONDS
        steps = idle_polls = 0
        while steps < MAX_STEPS and idle_polls < MAX_IDLE_SECONDS * 100:
            while not others_are_idle():
                if time.process_time() > cpu_limit:
                    raise Hang(f"Some thread never stops computing.\n{_stacks()}")
                time.sleep(0.0002)
            done = finished()
            self._admit()
            if done and all(action.is_timer for action in self._pending):
                return
            if self._pending:
                action = min(self._pending, key=lambda action: action.due)
                self._pending.remove(action)
                self.now = max(self.now, action.due)
                action.run()
                steps, idle_polls = steps + 1, 0
            else:  # Only a framework's own wait on the real clock can end this.
                time.sleep(0.01)
                idle_polls += 1
        raise Hang(f"The workers have not finished after {steps:,} steps.\n{_stacks()}")

    def _admit(self):
        """Give new actions their times, in an order that does not depend on who asked first."""
        arrived = [self._arrived.popleft() for _ in range(len(self._arrived))]
        for action in sorted(arrived, key=lambda action: action.label):
            if (delay := action.delay) is None:
                slow = self.rng.random() < 0.04
                delay = self.long_delay() if slow else self.rng.uniform(0.002, 0.02)
            action.due = self.now + max(delay, 1e-6)
            self._pending.append(action)
        self._pending = [action for action in self._pending if not action.withdrawn]


def _stacks():
    frames = sys._current_frames()
    return "\n".join(
        f"{thread.name}:\n{''.join(traceback.format_stack(frames[thread.ident], limit=12))}"
        for thread in threading.enumerate()
        if thread.ident in frames and thread is not threading.current_thread()
    )
