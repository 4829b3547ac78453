"""Servers that are particular about the quotes of an ETag, or that refuse every condition."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store.errors import ConfigError
from tests.support import quirks
from tests.support.proxy import Reply

particular = pytest.mark.parametrize(
    ("quoted", "otherwise"),
    [(quoted, otherwise) for quoted in (True, False) for otherwise in (400, 412, "ignore")],
)


def opened(wire, **settings):
    return s3store.open(**wire.options, conflict_timeout=5, **settings)


def said(archive, id="c"):
    return [message.data for message in archive.conversations.messages(id)]


@particular
def test_two_writers_lose_nothing(wire, quoted, otherwise):
    wire.set(rule=quirks.etags(quoted=quoted, otherwise=otherwise))
    writers = [opened(wire), opened(wire)]
    for n in range(6):
        writers[n % 2].conversations.append("c", n)
    assert said(writers[0]) == [*range(6)]
    writers[0].conversations.append("d", 0)
    with wire.measure(0) as cost:
        writers[0].conversations.append("d", 1)
    assert cost.requests == 1


def test_threads_that_meet_the_quirk_at_once(wire):
    def talk(id):
        for n in range(3):
            archive.conversations.append(id, n)
        return said(archive, id)

    wire.set(rule=quirks.etags(quoted=True, otherwise=412))
    archive = s3store.open(**wire.options)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(talk, range(4))) == [[0, 1, 2]] * 4


@particular
def test_a_reader_that_cannot_run_the_check_downloads_only_changes(wire, quoted, otherwise):
    writer, reader = opened(wire), opened(wire, read_only=True)
    writer.conversations.append("c", 0)
    with wire.faults(rule=quirks.etags(quoted=quoted, otherwise=otherwise)):
        assert said(reader) == said(reader) == [0]
        with wire.measure(0) as cost:
            assert said(reader) == [0]
        assert [request.status for request in cost.log] == [304]
    writer.conversations.append("c", 1)
    assert said(reader) == [0, 1]


def test_a_server_that_takes_no_condition_on_a_read_is_read_without(wire):
    opened(wire).conversations.append("c", 0)
    wire.set(rule=quirks.etags(quoted=None, otherwise=400))
    reader = opened(wire, read_only=True)
    assert [said(reader) for _ in range(3)] == [[0]] * 3
    with wire.measure(0) as cost:
        assert said(reader) == [0]
    assert cost.requests == 1


def test_a_400_for_another_reason_does_not_end_conditional_reads(wire):
    archive = opened(wire)
    archive.conversations.append("c", 0)
    for _ in range(2):
        with wire.faults(rule=lambda _: Reply(400, "InvalidRequest")), pytest.raises(ConfigError):
            said(archive)
    assert (said(archive), wire.log[-1].status) == ([0], 304)


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize(
    "rule", [quirks.refusing_every_condition, quirks.etags(quoted=None, otherwise=412)]
)
def test_a_server_that_refuses_true_conditions_is_named_at_once(wire, rule, fresh):
    if not fresh:
        opened(wire).conversations.append("c", 0)
    wire.set(rule=rule)
    archive = opened(wire)
    for _ in range(2):
        with pytest.raises(ConfigError, match="refuses conditional writes"):
            archive.conversations.append("c", 1)
            archive.conversations.append("c", 2)


def test_a_lost_race_on_an_ordinary_server_costs_no_check(wire):
    first, second = opened(wire), opened(wire)
    first.conversations.append("c", 0)
    second.conversations.append("c", 1)
    with wire.measure(0) as cost:
        first.conversations.append("c", 2)
    assert [request.status for request in cost.log] == [412, 200, 200]


@particular
def test_doctor_finds_the_way_too(wire, monkeypatch, quoted, otherwise):
    monkeypatch.setattr("s3store.upkeep.doctor._RACES", 1)
    wire.set(rule=quirks.etags(quoted=quoted, otherwise=otherwise))
    archive = opened(wire)
    checks = {found.check: found for found in archive.doctor().findings}
    assert checks["if-match"].status == checks["race"].status == "ok"
    assert ("only with quotes" in checks["if-match"].detail) == quoted
    assert not archive.exists()
