"""Those who wait for a lease get it in turn. Time is simulated, at 25 ms a request."""

import asyncio

import pytest

from s3store import ConflictError, LeasedError
from tests.simulation.site import Site, sleep
from tests.simulation.stage import Stage, before, head, script
from tests.simulation.twin import in_process


def hold(archive, seconds, after=0, wait=None, order=None, name=None):
    sleep(archive, after)
    with archive.conversations.lease("c", wait=wait):
        if order is not None:
            order.append(name)
        sleep(archive, seconds)


def lock(archive, seconds, name="s"):
    with archive.stores.open(name).transaction(lock=True):
        sleep(archive, seconds)


def test_8_processes_take_a_lease_in_turn():
    site, order = Site(), []

    def main(archive, name):
        while site.now < 30:
            hold(archive, 0.5, wait=8, order=order, name=name)

    for name in range(8):
        site.start(site.process(), main, name)
    site.run()
    assert len(order) > 45
    assert all(len({*order[at : at + 8]}) == 8 for at in range(len(order) - 7))


def test_threads_of_one_process_go_in_order_without_polling():
    site, order = Site(), []
    archive = site.process()
    for name in range(10):
        site.start(archive, hold, 1, name / 100, None, order, name)
    site.run()
    assert order == [*range(10)]
    assert archive.stats().requests <= 2 * 10 + 5  # The first also checks the server, and reads.


def test_a_waiter_that_gives_up_leaves_the_queue():
    site = Site()

    def impatient(archive):
        with pytest.raises(LeasedError, match=r"after 1 s.*leased to process"):
            hold(archive, 0, after=0.5, wait=1)

    site.start(site.process(), hold, 3)
    site.start(site.process(), impatient)
    site.run()
    assert head(site.observer).is_tombstone


def keep_writing_under_leases(archive, site, seconds):
    while site.now < 12:
        with archive.conversations.lease("c"):
            until = site.now + seconds
            while site.now < until:
                archive.conversations.append("c", 1)


@pytest.mark.parametrize(("holds_for", "outcome"), [(2.5, "taken"), (12, "gave up")])
def test_a_holder_that_never_stops_writing_neither_starves_nor_stalls_a_waiter(holds_for, outcome):
    site, ended = Site(), {}

    def main(archive):
        try:
            hold(archive, 0, after=0.5, wait=3)
            ended["taken"] = site.now
        except LeasedError:
            ended["gave up"] = site.now

    site.start(site.process(), keep_writing_under_leases, site, holds_for)
    site.start(site.process(), main)
    site.run()
    assert ended[outcome] < 0.5 + 3 + 1.2


def test_a_waiter_that_died_holds_up_the_next_only_briefly():
    site, order = Site(), []

    def watch(archive):
        sleep(archive, 2)
        assert len(head(site.observer).lease.waiting) == 2
        doomed._engine.runtime.dead = True
        sleep(archive, 4)
        assert order == ["alive"]

    site.start(site.process(), hold, 3)
    site.start(doomed := site.process(), hold, 0, 0.5, None, order, "dead")
    site.start(site.process(), hold, 0, 1, None, order, "alive")
    site.start(site.process(), watch)
    site.run()


def test_plain_writes_get_a_turn_between_locks_that_never_stop():
    site, took = Site(), []

    def locker(archive):
        while site.now < 10:
            lock(archive, 0.5)

    def write(archive, key):
        sleep(archive, 1)
        archive.stores.open("s")[key] = 1
        took.append(site.now - 1)

    for _ in range(3):
        site.start(site.process(), locker)
    writer = site.process()
    for key in range(50):
        site.start(writer, write, str(key))
    site.run()
    assert len(site.observer.stores.open("s")) == 50 and max(took) < 3


def test_a_holder_does_not_wait_for_its_own_lease():
    chats = Stage().client().conversations
    chats.create("c")
    with chats.lease("c"):
        chats.store("c")["plain"] = 1
        chats.store("c").transact(lambda store: store.update(in_a_transaction=2))
    assert dict(chats.store("c")) == {"plain": 1, "in_a_transaction": 2}


def test_a_queue_does_not_make_a_head_format_2():
    site, formats = Site(), set()

    def look(archive):
        sleep(archive, 1)
        assert head(archive).lease.waiting
        formats.add(head(archive).format)

    site.start(site.process(), hold, 2)
    site.start(site.process(), hold, 0, 0.5)
    site.start(site.process(), look)
    site.run()
    assert formats == {1}


def test_the_tries_of_transact_share_one_lease_wait():
    site, ended = Site(), []

    def meddle(archive):
        while not ended:
            with (store := archive.stores.open("s")).transaction(lock=True):
                store["n"] = site.now
                sleep(archive, 2)

    def main(archive):
        sleep(archive, 0.5)
        with pytest.raises(LeasedError):
            archive.stores.open("s").transact(lambda store: store.update(m=store.get("n")))
        ended.append(site.now)

    site.start(site.process(), meddle)
    site.start(site.process(lease_wait=5), main)
    site.run()
    assert 5 < ended[0] < 8


def test_conflict_timeout_does_not_restart_after_an_upload_or_in_transact():
    stage = Stage()
    ann, bob = stage.client(conflict_timeout=1), stage.client(conflict_timeout=0)
    store, began = ann.stores.open("s"), stage.time

    def rival(key):
        return before(lambda: bob.stores.open("s").update({key: stage.time}))

    # It loses race after race, and now and then what it read has changed too.
    script(ann, "swap", *([rival("other")] * 40 + [rival("read")]) * 100)
    with pytest.raises(ConflictError):
        store.transact(lambda store: store.update(copy=store.get("read")))
    assert 1 <= stage.time - began < 1.1


def test_tasks_that_wait_for_many_locks_poll_at_a_bounded_rate():
    site = Site()
    holder, archive = site.process(), site.process()

    async def write(name):
        await asyncio.sleep(1)
        await archive.aio.stores.open(name).set("key", 1)

    for name in range(300):
        site.start(holder, lock, 6, name)
        in_process(archive._engine.runtime, write(name))
    site.run()
    assert {len(site.observer.stores.open(name)) for name in range(300)} == {1}
    assert archive.stats().reads < 300 * 4 + 200 * 6
