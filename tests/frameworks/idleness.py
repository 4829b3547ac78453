"""Telling whether every other thread of this process is waiting for something."""

import os
import sys
import threading
import time
from pathlib import Path

_TASKS = Path("/proc/self/task")


def others_are_idle():
    """Whether all other threads sleep. Only on Linux is the answer exact on a busy machine."""
    if not (sys.platform == "linux" and _TASKS.exists()):
        before = time.process_time() - time.thread_time()
        time.sleep(0.001)
        return time.process_time() - time.thread_time() - before < 0.00005
    # A thread that waits for the GIL also sleeps, but reading a file hands it the GIL. From then
    # on it is either runnable or has used some CPU.
    try:
        before = _cpu_times()
        return all(map(_sleeps, before)) and _cpu_times() == before
    except OSError:  # A thread is just ending.
        return False


def _cpu_times():
    # `threading.enumerate` will not do: it goes on listing a native thread that has ended.
    ids = {*map(int, os.listdir(_TASKS))} - {threading.get_native_id()}
    # Linux derives a thread's CPU clock from its id. Python's own way to ask for that clock
    # can crash on a thread that has ended.
    return {id: time.clock_gettime_ns(~id << 3 | 6) for id in ids}


def _sleeps(id):
    file = os.open(f"{_TASKS}/{id}/stat", os.O_RDONLY)
    try:
        return os.read(file, 128).rpartition(b") ")[2].startswith(b"S")
    finally:
        os.close(file)
