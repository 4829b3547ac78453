"""Many processes or tasks that all want one record."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import s3store
from benchmarks.bench import in_processes
from benchmarks.work.messages import message

SECONDS, HOLD, LARGE = 20, 0.5, 200_000


@cache
def _large():
    return message(0, LARGE)


def _append(archive, process, turn):
    data = _large() if process == 0 else message(turn)
    archive.conversations.append("c", data | {"turn": [process, turn]})


def _hold(archive, process, turn):
    with archive.conversations.lease("c"):
        archive.conversations.append("c", {"turn": [process, turn]})
        time.sleep(HOLD)


def _repeat(step, options, seconds, ready, process):
    """How long each step took, and the CPU that they all did."""
    with s3store.open(**options) as archive:
        archive.conversations.append(f"warm{process}", message(0))
        ready.wait()
        times, cpu, end = [], time.process_time(), time.monotonic() + seconds
        while (began := time.monotonic()) < end or not times:
            step(archive, process, len(times))
            times.append(time.monotonic() - began)
        return times, time.process_time() - cpu


@contextmanager
def _crowd(bench, label, step, processes):
    """Time the processes' steps, which must each be stored once. Yields the sample and times."""
    with (
        multiprocessing.get_context("spawn").Manager() as manager,
        ThreadPoolExecutor(1) as pool,
    ):
        ready = manager.Barrier(processes + 1, timeout=300)
        arguments = step, bench.options(), SECONDS * bench.scale, ready
        racing = pool.submit(in_processes, _repeat, processes, *arguments)
        while ready.n_waiting < processes and not racing.done():
            time.sleep(0.05)
        with bench.timed(label) as sample:
            ready.wait()
            times, cpus = zip(*racing.result(), strict=True)
            sample.operations = total = sum(map(len, times))
            sample.seconds, sample.cpu = max(map(sum, times)) / total, sum(cpus) / total
            yield sample, times
    read = [found.data["turn"] for found in bench.archive(direct=True).conversations.messages("c")]
    assert sorted(read) == [[p, turn] for p, own in enumerate(times) for turn in range(len(own))]


def writers(bench, processes):
    processes = bench.size(processes, least=8)
    with _crowd(bench, "append", _append, processes) as (sample, times):
        share = min(map(len, times)) * processes / sample.operations
        sample.figures = {"rate": 1 / sample.seconds, "wait": max(map(max, times)), "share": share}


def lease_holders(bench, processes):
    with _crowd(bench, "lease", _hold, processes) as (sample, times):
        turns = sorted(map(len, times))
        sample.figures = {"spread": turns[-1] - turns[0], "wait": max(map(max, times)) - HOLD}


def waiting_tasks(bench):
    count, holder, archive = bench.size(5000), bench.archive(), bench.archive()

    async def main():
        store, chats = archive.aio.stores.open("s"), archive.aio.conversations
        await chats.append("c", message(0))
        async with holder.aio.stores.open("s").transaction(lock=True):
            # A task starts inside the transaction of its maker, but this is another archive's.
            waiting = asyncio.gather(*(store.set(f"k{n}", n) for n in range(count)))
            await asyncio.sleep(5 * bench.scale)
            for n in range(20):
                with bench.timed("append"):
                    await chats.append("c", message(n))
        with bench.timed("the waiting writes", count):
            await waiting
        assert await store.count() == count

    asyncio.run(main())
