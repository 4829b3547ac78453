import subprocess
import sys
import threading
from itertools import count

import pytest

from s3store.runtime import WORKERS, Runtime
from tests.support.buckets import in_forks


def test_map_runs_jobs_at_once_and_keeps_their_order():
    barrier = threading.Barrier(8, timeout=60)
    assert Runtime().map(lambda n: (barrier.wait(), n)[1], range(8)) == list(range(8))


def test_jobs_can_start_more_jobs_than_there_are_workers():
    runtime = Runtime()
    sums = runtime.map(lambda n: sum(runtime.map(abs, [n, n, n])), range(4 * WORKERS))
    assert sums == [3 * n for n in range(4 * WORKERS)]


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Runtime().map(lambda n: 1 / n, [1, 0])


def test_stream_reads_only_so_far_ahead():
    items = count()
    assert next(Runtime().stream(str, items, ahead=3)) == "0"
    assert next(items) == 3


def test_drain_waits_for_chores():
    runtime, done = Runtime(), []
    runtime.background(lambda: (runtime.sleep(0.05), done.append(1)))
    runtime.drain()
    assert done == [1]


def test_attempts_back_off_and_end_at_the_deadline():
    runtime, pauses = Runtime(), []
    runtime.sleep, runtime.monotonic, runtime.random = pauses.append, lambda: sum(pauses), lambda: 1
    assert list(runtime.attempts(0)) == [0]
    assert list(runtime.attempts(10, first=1, most=4)) == [0, 1, 2, 3, 4]
    assert pauses == [1, 2, 4, 3]


def test_a_child_of_fork_has_its_own_threads_and_tokens(tmp_path):
    runtime = Runtime()
    runtime.map(abs, range(8))

    def child(_):
        runtime.background((tmp_path / runtime.token()).touch)
        runtime.drain()

    assert in_forks(2, child) == [0, 0]
    assert len(list(tmp_path.iterdir())) == 2


def test_jobs_run_while_the_interpreter_exits():
    program = (
        "import atexit; from s3store.runtime import Runtime;"
        "atexit.register(lambda: print(Runtime().map(abs, [-1, -2])))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[1, 2]\n"
