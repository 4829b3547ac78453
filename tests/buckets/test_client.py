import logging
import random

import pytest

from s3store.buckets.base import Missing, Refused, Transient
from s3store.buckets.client import MIB, PART, PutInDoubt, Stats
from s3store.errors import AccessDeniedError, ConfigError, CorruptError, UnavailableError
from tests.support.buckets import BIG, in_forks, open_client
from tests.support.proxy import DROP_REPLY, TRUNCATE, Reply, once
from tests.support.servers import free_port

LARGE = random.Random(0).randbytes(2 * PART + 5)


def finishing(request):
    return request.method == "POST" and "uploadId" in request.query


@pytest.fixture
def client(wire):
    return open_client(wire.options)


def test_counters():
    client = open_client({"url": "memory://"})
    client.put("k", b"123")
    with pytest.raises(Refused):
        client.swap("k", b"45", None)
    client.get("k", limit=BIG)
    with pytest.raises(Missing):
        client.read("absent", 0, 1)
    client.delete(item.key for item in client.objects(""))
    assert client.counters.snapshot() == Stats(
        requests=6,
        reads=2,
        writes=2,
        lists=1,
        deletes=1,
        bytes_sent=5,
        bytes_received=3,
        conflicts=1,
    )


def test_retries_are_counted_and_logged_without_keys(wire, client, caplog):
    caplog.set_level(logging.DEBUG, "s3store")
    wire.set(rule=once(Reply(503), times=2))
    client.put("private", b"1")
    assert client.counters.snapshot().retries == 2
    lines = [record.getMessage() for record in caplog.records if record.name == "s3store"]
    assert len(lines) == 2 and all("503" in line and "private" not in line for line in lines)


def test_a_swap_is_tried_once(wire, client):
    with wire.faults(errors={503: 1}), pytest.raises(Transient):
        client.swap("k", b"", None)
    assert len(wire.log) == 1


def test_an_outage_names_its_cause(wire):
    client = open_client(wire.options, timeout=0.1)
    wire.set(errors={503: 1})
    with pytest.raises(UnavailableError, match=r"list runs/.*503"):
        list(client.objects("runs/"))
    with pytest.raises(PutInDoubt):
        client.put("k", b"")


def test_a_put_stays_in_doubt_when_its_repeat_is_denied(wire, client):
    replies = iter([DROP_REPLY])
    wire.set(rule=lambda request: next(replies, Reply(403)))
    with pytest.raises(PutInDoubt):
        client.put("k", b"1")
    with pytest.raises(AccessDeniedError):
        client.put("other", b"1")
    wire.set(rule=None)
    assert client.get("k", limit=BIG).data == b"1"


def test_a_put_that_never_left_is_not_in_doubt():
    options = {"url": "s3://b", "endpoint_url": f"http://127.0.0.1:{free_port()}"}
    with pytest.raises(UnavailableError) as caught:
        open_client(options, timeout=0.1).put("k", b"")
    assert not isinstance(caught.value, PutInDoubt)


def test_read_only_refuses_every_write():
    client = open_client({"url": "memory://"}, read_only=True)
    for call in (
        lambda: client.put("k", b""),
        lambda: client.swap("k", b"", None),
        lambda: client.delete(["k"]),
        lambda: client.upload("k", [LARGE]),
        lambda: client.abort_upload("k", "1"),
        lambda: client.verify("k"),
    ):
        with pytest.raises(AccessDeniedError):
            call()
    assert client.counters.snapshot().requests == 0


@pytest.mark.parametrize("size", [0, 5, 2 * PART, len(LARGE)])
def test_transfers(options, size):
    client, data = open_client(options), LARGE[:size]
    client.upload("k", [data[:3], b"", data[3 : PART + 9], data[PART + 9 :]])
    assert b"".join(client.download("k", size)) == data
    with pytest.raises(CorruptError):
        list(client.download("k", size + 1))
    assert client.unfinished() == []


def test_the_cost_of_transfers(wire, client):
    with wire.measure(0) as small:
        client.upload("small", [b"a", b"b"])
        assert list(client.download("small", 2)) == [b"ab"]
    assert small.requests == 2
    with wire.measure(0.5) as up:
        client.upload("k", [LARGE])
    assert sorted(r.sent for r in up.log if r.method == "PUT") == [5, PART, PART]
    assert up.trips == 3
    with wire.measure(0.5) as down:
        list(client.download("k", len(LARGE)))
    assert (down.trips, down.received) == (1, len(LARGE))
    assert down.requests > 1


@pytest.fixture
def short_ranges(monkeypatch):
    """Ranges so short that 100 KB is a large object, for which each buffer serves several times."""
    monkeypatch.setattr("s3store.buckets.client.RANGE", 1000)
    monkeypatch.setattr("s3store.buckets.client.LARGE_RANGE", 4000)


@pytest.mark.parametrize("size", [8001, 32_000, 100_001])
def test_the_chunks_of_a_large_object_outlast_its_buffers(options, short_ranges, size):
    client = open_client(options)
    client.put("k", LARGE[:size])
    assert b"".join([*client.download("k", size)]) == LARGE[:size]
    assert client.counters.snapshot().bytes_received == size
    with pytest.raises(CorruptError, match="shorter"):
        list(client.download("k", size + 1))


def test_a_large_range_that_is_cut_off_is_fetched_again(wire, client, short_ranges):
    client.put("k", LARGE[:100_000])
    wire.set(rule=once(TRUNCATE, times=3))
    with wire.measure(0) as cost:
        assert b"".join(client.download("k", 100_000)) == LARGE[:100_000]
    assert cost.requests == 25 + 3


def test_a_large_object_comes_whole_from_a_server_that_ignores_ranges(wire, client, short_ranges):
    client.put("k", LARGE[:20_000])
    wire.set(rule=lambda request: Reply(200, body=LARGE[:20_000], headers={"etag": '"1"'}))
    assert b"".join(client.download("k", 20_000)) == LARGE[:20_000]


def test_a_source_that_fails_aborts_the_upload(options):
    def chunks():
        yield LARGE
        raise ZeroDivisionError

    client = open_client(options)
    with pytest.raises(ZeroDivisionError):
        client.upload("k", chunks())
    assert client.unfinished() == list(client.objects("")) == []


def test_a_refused_part_aborts_the_upload(wire, client):
    wire.set(rule=once(Reply(403), lambda request: "partNumber=3" in request.query))
    with pytest.raises(AccessDeniedError):
        client.upload("k", [LARGE])
    assert client.unfinished() == []


def test_a_lost_reply_to_finish(wire, client):
    answers = iter([DROP_REPLY, Reply(404, "NoSuchUpload")])
    wire.set(rule=lambda request: next(answers) if finishing(request) else None)
    client.upload("k", [LARGE])
    assert client.read("k", 9 * MIB, BIG) == LARGE[9 * MIB :]


def test_an_upload_that_was_swept_is_no_success(wire, client):
    wire.set(rule=once(Reply(404, "NoSuchUpload"), finishing))
    with pytest.raises(UnavailableError, match="aborted"):
        client.upload("k", [LARGE])


def test_the_server_check_is_one_trip_and_then_free(wire, client):
    open_client(wire.options).verify("check")
    with wire.measure(0.5) as cost:
        client.verify("check")
        client.verify("check")
    assert (cost.requests, cost.trips) == (2, 1)


@pytest.mark.parametrize("fresh", [True, False])
@pytest.mark.parametrize("header", ["if-match", "if-none-match", "both"])
def test_a_server_that_ignores_a_condition_is_refused(wire, client, header, fresh):
    def ignore(request):
        request.headers.pop(header, None)

    if not fresh:
        open_client(wire.options).verify("check")
    wire.set(rule=ignore, strip_conditions=header == "both")
    for _ in range(2):
        with pytest.raises(ConfigError, match="ignores conditional writes"):
            client.verify("check")


def test_the_server_check_survives_races_and_lost_replies(minio_wire):
    minio_wire.set(drop=0.5, rule=once(Reply(409), times=2))
    client = open_client(minio_wire.options)
    assert in_forks(4, lambda _: client.verify("check")) == [0] * 4
    assert {0, 409, 412} <= {request.status for request in minio_wire.log}
