import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

import s3store
from s3store.journal.commit import Committer
from s3store.journal.group import Groups, Ticket
from s3store.runtime import Runtime


class Named(Ticket):
    def __init__(self, name, linger):
        self.name, self.linger = name, linger


class Desk:
    """Serves each batch only when the test lets it."""

    def __init__(self, pool, runtime=None):
        self.groups, self.batches = Groups(runtime or Runtime()), []
        self.gate, self.pool, self.failure = threading.Semaphore(0), pool, None

    def serve(self, batch):
        self.batches.append([ticket.name for ticket in batch])
        assert self.gate.acquire(timeout=30)
        if failure := self.failure:
            self.failure = None
            raise failure

    def join(self, name, linger=0.0, key="journal"):
        """Returns once the ticket is in line or being served."""
        ticket = Named(name, linger)
        future = self.pool.submit(self.groups.join, key, ticket, self.serve)
        lines = self.groups._lines
        until(lambda: ticket.taken or (key in lines and ticket in lines[key].waiting))
        return future


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def desk():
    with ThreadPoolExecutor(8) as pool:
        desk = Desk(pool)
        yield desk
        desk.gate.release(10)
    assert not desk.groups._lines


def test_those_who_wait_share_the_next_turn_and_return_only_after_it(desk):
    first = desk.join("a")
    until(lambda: desk.batches)
    others = [desk.join(name) for name in "bcd"]
    desk.gate.release()
    first.result(30)
    until(lambda: len(desk.batches) == 2)
    assert not any(future.done() for future in others)
    desk.gate.release()
    assert [future.result(30) for future in others] == [None] * 3
    assert desk.batches == [["a"], ["b", "c", "d"]]


def test_other_journals_do_not_wait(desk):
    desk.join("a")
    desk.join("b", key="other")
    until(lambda: len(desk.batches) == 2)
    assert sorted(desk.batches) == [["a"], ["b"]]


def test_lingering_ends_when_someone_in_a_hurry_comes(desk):
    futures = [desk.join("a", linger=600), desk.join("b", linger=600)]
    assert desk.batches == []
    futures.append(desk.join("c"))
    desk.gate.release()
    assert [future.result(30) for future in futures] == [None] * 3
    assert desk.batches == [["a", "b", "c"]]


def test_lingering_ends_by_itself(desk):
    desk.gate.release()
    desk.join("a", linger=0.01).result(30)
    assert desk.batches == [["a"]]


def test_an_interrupted_leader_hands_on_the_lead(desk):
    first = desk.join("a")
    until(lambda: desk.batches)
    second = desk.join("b")
    desk.failure = KeyboardInterrupt()
    desk.gate.release(2)
    assert isinstance(first.exception(30), KeyboardInterrupt)
    second.result(30)
    assert desk.batches == [["a"], ["b"]]


class Frozen(Runtime):
    now = 0.0

    def monotonic(self):
        return self.now


@pytest.mark.parametrize(("linger", "second"), [(0, ["b", "c", "again"]), (600, ["b", "c"])])
def test_a_turn_waits_for_busy_writers_to_come_back_but_not_for_lingerers(desk, linger, second):
    desk.groups = Groups(clock := Frozen())
    first = desk.join("a")
    until(lambda: desk.batches)
    desk.join("b", linger)
    desk.join("c")
    clock.now += 1
    desk.gate.release()
    first.result(30)
    if not linger:
        desk.join("again")
    until(lambda: len(desk.batches) == 2)
    assert desk.batches[1] == second


def test_32_threads_each_land_once_in_far_fewer_requests(wire):
    archive = s3store.open(**wire.options)
    archive.conversations.create("c")
    everyone = threading.Barrier(32)

    def work(thread):
        everyone.wait()
        for n in range(4):
            archive.conversations.append("c", [thread, n])

    with wire.faults(latency=0.1), wire.measure(quiet=0) as cost, ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
    found = [message.data for message in archive.conversations.messages("c")]
    assert sorted(found) == [[thread, n] for thread in range(32) for n in range(4)]
    assert cost.requests <= 128 / 8


def test_a_write_from_inside_its_own_commit_is_refused():
    chats = s3store.open("memory://").conversations
    chats.create("c")
    with pytest.raises(RuntimeError, match="middle of another write"):
        chats.update("c", lambda _: chats.append("c", 1))
    assert chats.get("c").version == 1


def errors_of_one_group(archive):
    """Two writes that share a turn: the first lingers until the second comes."""
    threads, lines = archive.checkpoints, archive._engine.groups._lines
    with ThreadPoolExecutor(2) as pool:
        leader = pool.submit(threads.add_writes, "t", "k", {"a": 1}, early=True, linger=600)
        until(lambda: lines)
        follower = pool.submit(threads.add_writes, "t", "k", {"b": 1}, early=True)
        return leader.exception(30), follower.exception(30)


def test_a_write_whose_leader_is_interrupted_before_it_starts_is_not_acknowledged(monkeypatch):
    archive = s3store.open("memory://")

    def interrupted(batch):
        raise KeyboardInterrupt

    monkeypatch.setattr(Committer, "_serve", staticmethod(interrupted))
    leader, follower = errors_of_one_group(archive)
    assert (type(leader), type(follower)) == (KeyboardInterrupt, s3store.UnavailableError)


def test_each_caller_in_a_failed_group_has_its_own_exception():
    leader, follower = errors_of_one_group(s3store.open("memory://", read_only=True))
    assert type(leader) is type(follower) is s3store.AccessDeniedError
    assert leader is not follower and leader.args == follower.args


class Interrupted(Groups):
    """Its leader has one ticket join its batch, and another wait for the lead."""

    def __init__(self, step):
        super().__init__(Runtime())
        self.steps_left, self.others, self.leader = step, [], Named("leader", 0)

    def lead(self):
        sys.setprofile(self.count_down)
        try:
            self.join("journal", self.leader, self.add_company)
        finally:
            sys.setprofile(None)

    def count_down(self, frame, event, _):
        if event in ("call", "c_return"):  # Where Python looks for signals.
            self.steps_left -= 1
            if self.steps_left == 0:
                raise KeyboardInterrupt

    def add_company(self, _=None):
        sys.setprofile(None)
        arguments = ["journal", ticket := Named("other", 0), len]
        self.others.append(threading.Thread(target=self.join, args=arguments, daemon=True))
        self.others[-1].start()
        until(lambda: ticket in self._lines["journal"].waiting)
        sys.setprofile(self.count_down)

    def _gather(self, key, line):
        if line.leader is self.leader:
            self.add_company()
        return super()._gather(key, line)


def test_wherever_a_leader_is_interrupted_nobody_waits_for_ever():
    for step in count(1):
        groups = Interrupted(step)
        with suppress(KeyboardInterrupt):
            groups.lead()
        for other in groups.others:
            other.join(30)
        assert not groups._lines and not any(other.is_alive() for other in groups.others), step
        if groups.steps_left > 0:
            break
    assert step > 20
