"""Locks and leases whose holders race, die, are paused, fork or are cancelled."""

import asyncio
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count

import pytest

import s3store
from tests.races.workers import PATIENCE, PATIENT, Worker, race
from tests.support.buckets import in_forks
from tests.support.proxy import DROP_REPLY, once

ACCOUNTS = dict.fromkeys("abcd", 100)


def open_archive(options, lease_seconds=PATIENCE):
    return s3store.open(**options, **PATIENT, lease_seconds=lease_seconds)


def is_head_write(request):
    return request.method == "PUT" and "/heads/" in request.path


def is_free(options):
    try:
        with open_archive(options).stores.open("s").transaction(lock=True, wait=0):
            return True
    except s3store.ConflictError:
        return False


def add_twenty_five(archive, number, start):
    store, seen = archive.stores.open("s"), []
    start()
    for _ in range(25):
        with store.transaction(lock=True):
            store["n"] = value = store.get("n", 0) + 1
        seen.append(value)
    return seen


@pytest.mark.slow
def test_a_counter_under_the_lock_reaches_exactly_200(lossy_options):
    seen = race(add_twenty_five, lossy_options | {"lease_seconds": PATIENCE})

    assert sorted(value for values in seen for value in values) == list(range(1, 201))
    assert open_archive(lossy_options).stores.open("s")["n"] == 200


def keep_transferring(archive, pipe, number):
    store, dice = archive.stores.open("s"), random.Random(number)
    for n in count():
        (source, target), amount = dice.sample([*ACCOUNTS], 2), dice.randint(1, 30)
        with suppress(s3store.ConflictError):
            with store.transaction(lock=number % 2 == 0):
                store[source] -= amount
                store[target] += amount
                store[f"ledger/{number}/{n}"] = [source, target, amount]
            pipe.send(f"ledger/{number}/{n}")


def stall_half_way(archive, pipe):
    store = archive.stores.open("s")
    with store.transaction(lock=True):
        store["a"] -= 50
        pipe.send("holding")
        pipe.recv()


@pytest.mark.slow
def test_transfers_keep_their_total_while_workers_are_killed(shared_options):
    options, dice, acknowledged = shared_options | {"lease_seconds": 1}, random.Random(0), set()
    store = open_archive(shared_options).stores.open("s")
    store.update(ACCOUNTS)

    def audit():
        items = dict(store.items())
        ledger = {key: items.pop(key) for key in [*items] if key.startswith("ledger/")}
        balances = Counter(ACCOUNTS)
        for source, target, amount in ledger.values():
            balances.update({source: -amount, target: amount})
        assert items == dict(balances)
        assert sum(items.values()) == 400
        assert acknowledged <= ledger.keys()

    with Worker(stall_half_way, options) as holder:
        assert holder.receive() == "holding"
    audit()
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(keep_transferring, options, n)) for n in range(3)]
        for number in range(3, 11):
            victim = workers.pop(0)
            acknowledged |= {victim.receive() for _ in range(3)}
            time.sleep(dice.uniform(0, 0.02))
            victim.kill()
            with suppress(EOFError):
                while True:
                    acknowledged.add(victim.receive())
            audit()
            workers.append(stack.enter_context(Worker(keep_transferring, options, number)))
    with store.transaction(lock=True):  # No dead worker's lease is in the way for good.
        audit()


def pause(pipe):
    pipe.send("holding")
    os.kill(os.getpid(), signal.SIGSTOP)


def pause_in_a_transaction(archive, pipe):
    store = archive.stores.open("s")
    with pytest.raises(s3store.LeaseLostError), store.transaction(lock=True):
        store["owner"] = "paused"
        pause(pipe)
    return "lost"


def pause_in_a_lease(archive, pipe):
    with archive.conversations.lease("c"):
        pause(pipe)
        with pytest.raises(s3store.LeaseLostError):
            archive.conversations.append("c", "paused")
        with pytest.raises(s3store.LeaseLostError):
            archive.artifacts.put("c", "a", "paused")
    return "lost"


def resume(worker):
    worker.signal(signal.SIGCONT)
    while not worker.pipe.poll(0.2):  # In case it had not stopped yet.
        worker.signal(signal.SIGCONT)
    return worker.receive()


def test_a_lock_holder_stopped_past_its_lease_cannot_commit(shared_options):
    store = open_archive(shared_options).stores.open("s")
    with Worker(pause_in_a_transaction, shared_options | {"lease_seconds": 1}) as holder:
        assert holder.receive() == "holding"
        with store.transaction(lock=True):
            store["owner"] = "successor"
        assert resume(holder) == "lost"
    assert dict(store) == {"owner": "successor"}


def test_a_lease_holder_stopped_past_its_lease_cannot_write_or_release(shared_options):
    archive = open_archive(shared_options)
    with Worker(pause_in_a_lease, shared_options | {"lease_seconds": 1}) as holder:
        assert holder.receive() == "holding"
        with archive.conversations.lease("c"):
            assert resume(holder) == "lost"
            archive.conversations.append("c", "successor")
    assert [message.data for message in archive.conversations.messages("c")] == ["successor"]
    assert archive.artifacts.list("c") == []


def outlasts_a_rival(options, lease):
    store = open_archive(options, lease).stores.open("s")
    rival = open_archive(options).stores.open("s")
    with suppress(s3store.LeaseLostError), store.transaction(lock=True):
        store["owner"] = "holder"
        try:
            with rival.transaction(lock=True, wait=3 * lease):
                rival["owner"] = "rival"
        except s3store.ConflictError as refusal:
            assert f"process {os.getpid()}" in str(refusal)
    return rival.get("owner") == "holder"


@pytest.mark.slow
def test_a_lock_held_for_three_times_its_lease_is_renewed(shared_options):
    # A busy machine can starve a short lease's renewals. With no renewals, every length fails.
    assert any(outlasts_a_rival(shared_options, lease) for lease in (1, 4, 15, 40))


@pytest.mark.parametrize("lost", [1, 3])
def test_a_lock_whose_own_request_loses_its_reply_is_held(minio_wire, minio_options, lost):
    store = open_archive(minio_wire.options).stores.open("s")
    store["n"] = 0
    before = len(minio_wire.log)
    minio_wire.set(rule=once(DROP_REPLY, lambda request: "/heads/" in request.path, times=lost))

    with store.transaction(lock=True, wait=0):
        assert next(filter(is_head_write, minio_wire.log[before:])).status == 0
        assert not is_free(minio_options)
        store["n"] = 1
        minio_wire.set(rule=once(DROP_REPLY, is_head_write))

    assert is_free(minio_options)
    assert store["n"] == 1


def test_a_child_of_fork_does_not_inherit_a_lease(shared_options):
    archive = open_archive(shared_options)

    def intrude(_):
        with pytest.raises(s3store.ConflictError, match="leased"):
            archive.conversations.append("c", "child")

    with archive.conversations.lease("c"):
        assert in_forks(2, intrude) == [0, 0]
        archive.conversations.append("c", "parent")
    assert [message.data for message in archive.conversations.messages("c")] == ["parent"]


async def hold_for_ever(options, holding=None):
    store = open_archive(options).aio.stores.open("s")
    async with store.transaction(lock=True):
        await store.set("n", 1)
        if holding:
            holding.set()
        await asyncio.Event().wait()


async def until(event, task):
    while not event.is_set():
        await asyncio.wait([task], timeout=0.01)
        assert not task.done(), task.result()


async def cancel(task):
    task.cancel()
    await asyncio.sleep(0)
    task.cancel()  # The second lands in the clean-up of the first.
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_cancelled_holder_releases_the_lock(shared_options):
    holding = asyncio.Event()
    task = asyncio.create_task(hold_for_ever(shared_options, holding))
    await until(holding, task)
    assert not is_free(shared_options)
    await cancel(task)
    assert is_free(shared_options)
    assert dict(open_archive(shared_options).stores.open("s")) == {}


async def test_a_cancelled_waiter_never_takes_the_lock(shared_options):
    with open_archive(shared_options).stores.open("s").transaction(lock=True):
        task = asyncio.create_task(hold_for_ever(shared_options))
        await asyncio.sleep(0.3)
        await cancel(task)
    await asyncio.sleep(0.5)  # A waiter that lived on would have tried again by now.
    assert is_free(shared_options)


async def test_a_cancellation_while_the_locks_request_is_in_flight(minio_wire, minio_options):
    sent, cancelled = threading.Event(), threading.Event()

    def delay(request):
        if is_head_write(request):
            sent.set()
            cancelled.wait(PATIENCE)

    minio_wire.set(rule=delay)
    task = asyncio.create_task(hold_for_ever(minio_wire.options))
    await until(sent, task)
    asyncio.get_running_loop().call_later(0.05, cancelled.set)
    await cancel(task)
    assert [request.status for request in minio_wire.log if is_head_write(request)] == [200, 200]
    assert is_free(minio_options)
