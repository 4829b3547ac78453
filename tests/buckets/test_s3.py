"""The ways in which servers and boto3 differ from the protocol."""

import hashlib
import os
import time
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import pytest
from botocore.config import Config

from s3store.buckets.base import Missing, Refused, Transient
from s3store.errors import AccessDeniedError, ConfigError, InvalidValueError, UnavailableError
from tests.support.buckets import BIG, in_forks, open_bucket
from tests.support.proxy import DROP_REPLY, TRUNCATE, Proxy, Reply, once
from tests.support.servers import BUCKET, boto_client, free_port


@pytest.fixture
def bucket(wire):
    return open_bucket(wire.options)


def test_opening_is_free_and_a_small_write_is_one_plain_request(wire):
    bucket = open_bucket(wire.options)
    assert wire.log == []
    etag = bucket.swap("k", b"1", None)
    bucket.swap("k", b"2", etag)
    assert ["expect" in request.headers for request in wire.log] == [False, False]
    assert wire.log[1].headers["if-match"] == etag.strip('"')


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (Reply(412), Refused),
        (Reply(404, "NoSuchKey"), Refused),
        (Reply(404, "NoSuchBucket"), ConfigError),
        (Reply(403, "AccessDenied"), AccessDeniedError),
        (Reply(400, "ExpiredToken"), AccessDeniedError),
        (Reply(501, "NotImplemented"), ConfigError),
        (Reply(507, "XMinioStorageFull"), UnavailableError),
        (Reply(400, "RequestTimeout"), Transient),
        (Reply(409), Transient),
        (Reply(429), Transient),
        (Reply(503), Transient),
        (Reply(502, body=b"<html>Bad gateway"), Transient),
        (Reply(200, "InternalError"), Transient),
        (Reply(200, body=b""), Transient),
        (DROP_REPLY, Transient),
    ],
)
def test_answers_to_a_swap(wire, bucket, answer, error):
    with wire.faults(rule=lambda _: answer), pytest.raises(error) as caught:
        bucket.swap("k", b"1", None)
    assert type(caught.value) is error
    assert getattr(caught.value, "sent", True)
    assert len(wire.log) == 1


@pytest.mark.parametrize(
    "answer",
    [Reply(503), Reply(403), Reply(404, body=b"no"), Reply(200, body=b"<html/>"), TRUNCATE],
)
def test_a_failure_is_never_missing_or_empty(wire, bucket, answer):
    bucket.put("k", b"x" * 100)
    wire.set(rule=lambda _: answer)
    for call in (
        lambda: bucket.get("k", limit=BIG),
        lambda: bucket.read("k", 0, 50),
        lambda: bucket.page(""),
        bucket.unfinished,
    ):
        with pytest.raises((Transient, ConfigError)):
            call()


def test_a_missing_bucket(s3_options):
    bucket = open_bucket(s3_options, url="s3://s3store-absent")
    for call in (
        lambda: bucket.get("k", limit=BIG),
        lambda: bucket.swap("k", b"", "0" * 32),
        lambda: bucket.page(""),
    ):
        with pytest.raises(ConfigError, match="s3store-absent does not exist"):
            call()


def test_if_match_of_a_missing_key_is_refused_where_it_is_404(moto):
    with pytest.raises(Refused):
        open_bucket({"url": f"s3://{BUCKET}", "endpoint_url": moto}).swap("absent", b"", "0" * 32)


def test_no_connection_means_not_sent_and_no_secret_is_told():
    options = {"url": "s3://b", "endpoint_url": f"http://127.0.0.1:{free_port()}/hunter2"}
    with pytest.raises(Transient) as caught:
        open_bucket(options).put("private", b"")
    assert not caught.value.sent
    assert "hunter2" not in str(caught.value) and "private" not in str(caught.value)
    client = boto_client(options["endpoint_url"], config=Config(retries={"max_attempts": 1}))
    with pytest.raises(Transient) as caught:
        open_bucket(options, client).put("k", b"")
    assert caught.value.sent


def test_a_timeout_may_have_landed(wire):
    with wire.faults(latency=60), pytest.raises(Transient) as caught:
        open_bucket(wire.options, request_timeout=1).swap("k", b"", None)
    assert caught.value.sent


@pytest.mark.skipif("S3STORE_TEST_ENDPOINT" in os.environ, reason="LocalStack takes any secret")
def test_a_wrong_secret(minio_options, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(AccessDeniedError):
        open_bucket(minio_options).get("k", limit=BIG)


def test_missing_credentials_and_profiles(minio_options, monkeypatch):
    with pytest.raises(ConfigError, match="nobody"):
        open_bucket(minio_options, profile="nobody").page("")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(ConfigError, match="credentials"):
        open_bucket(minio_options).page("")


def test_errors_inside_a_200(wire, bucket):
    key = f"{wire.options['url'].split('/')[-1]}/b"
    body = (
        f"<DeleteResult><Error><Key>{key}</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    ).encode()
    with wire.faults(rule=lambda _: Reply(200, body=body)):
        assert bucket.delete(["a", "b"]) == {"b": "AccessDenied"}
    assert "content-md5" in wire.log[0].headers
    wire.set(rule=lambda _: Reply(200, "InternalError"))
    for call in (lambda: bucket.delete(["a"]), lambda: bucket.finish_upload("k", "u", ["e"])):
        with pytest.raises(Transient):
            call()


def test_an_upload_of_unknown_age_counts_as_new(wire, bucket):
    key = f"{wire.options['url'].split('/')[-1]}/k"
    body = (
        "<ListMultipartUploadsResult><IsTruncated>false</IsTruncated>"
        f"<Upload><Key>{key}</Key><UploadId>u</UploadId></Upload></ListMultipartUploadsResult>"
    ).encode()
    wire.set(rule=lambda _: Reply(200, body=body))
    before = bucket.now()
    [upload] = bucket.unfinished()
    assert (upload.key, upload.upload) == ("k", "u")
    assert upload.started > before


def test_the_clock_follows_the_date_header(wire, bucket):
    date = formatdate(time.time() + 600, usegmt=True)
    wire.set(rule=lambda _: Reply(404, "NoSuchKey", headers={"date": date}))
    with pytest.raises(Missing):
        bucket.get("k", limit=BIG)
    assert 540 < bucket.now() - time.time() < 601


def test_every_kind_of_write_is_encrypted(moto):
    with Proxy(moto, options={"url": f"s3://{BUCKET}/kms"}) as wire:
        wire.set(rule=lambda _: Reply(403))
        bucket = open_bucket(wire.options, kms_key_id="alias/archive")
        for call in (
            lambda: bucket.put("a", b""),
            lambda: bucket.swap("a", b"", None),
            lambda: bucket.swap("a", b"", "etag"),
            lambda: bucket.start_upload("a", "text/plain"),
        ):
            with pytest.raises(AccessDeniedError):
                call()
            headers = wire.log[-1].headers
            assert headers["x-amz-server-side-encryption"] == "aws:kms"
            assert headers["x-amz-server-side-encryption-aws-kms-key-id"] == "alias/archive"


def https_headers(data, borrowed, server=""):
    """The headers with which `data` would go over HTTPS, as an object and as a part."""

    class Stopped(Exception):
        pass

    def stop(request, **_):
        raise Stopped(request.headers)

    endpoint = f"https://127.0.0.1:{free_port()}"
    lent = boto_client(endpoint) if borrowed else None
    bucket = open_bucket({"url": "s3://b", "endpoint_url": endpoint}, lent)
    bucket._observe({"ResponseMetadata": {"HTTPHeaders": {"server": server}}}, 0)
    with bucket._sdk.client() as client:
        client.meta.events.register("before-send.s3", stop)
    for call in (lambda: bucket.put("k", data), lambda: bucket.put_part("k", "u", 1, 0, data)):
        with pytest.raises(Stopped) as caught:
            call()
        yield caught.value.args[0]


@pytest.mark.parametrize("borrowed", [False, True])
def test_https_bodies_are_plain_and_hashed_once(borrowed):
    for headers in https_headers(b"abc", borrowed):
        assert "Content-Encoding" not in headers
        assert headers["Content-MD5"] == b"kAFQmDzST7DWlj99KOF/cg=="
        assert b"content-md5" in headers["Authorization"]
        assert headers["X-Amz-Content-SHA256"] == b"UNSIGNED-PAYLOAD"


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_large_https_body_without_an_md5_has_its_sha256_signed(borrowed):
    data = os.urandom(2**21)
    for headers in https_headers(data, borrowed, server="AmazonS3"):
        assert "Content-Encoding" not in headers and "Content-MD5" not in headers
        assert headers["X-Amz-Content-SHA256"] == hashlib.sha256(data).hexdigest().encode()


@pytest.mark.parametrize("borrowed", [False, True])
def test_links(s3_options, borrowed):
    bucket = open_bucket(s3_options, boto_client(s3_options["endpoint_url"]) if borrowed else None)
    bucket.put("k", b"<script>", "text/html")
    url = bucket.url("k", 60, 'é"\r\nX: y')
    assert parse_qs(urlsplit(url).query)["X-Amz-Algorithm"] == ["AWS4-HMAC-SHA256"]
    with urlopen(url) as reply:
        assert reply.headers["Content-Type"].startswith("text/html")
        assert reply.headers["Content-Disposition"] == (
            "attachment; filename=\"e___X__y\"; filename*=UTF-8''%C3%A9%22__X%3A%20y"
        )
    with pytest.raises(InvalidValueError):
        bucket.url("k", 8 * 86400, "k")


def test_a_borrowed_clients_hidden_retry_is_not_a_refusal(wire):
    bucket = open_bucket(wire.options, boto_client(wire.endpoint))
    with wire.faults(rule=once(DROP_REPLY)), pytest.raises(Transient) as caught:
        bucket.swap("k", b"1", None)
    assert caught.value.sent
    assert [request.status for request in wire.log] == [0, 412]


def test_a_borrowed_client_works_and_is_unchanged_for_its_owner(wire):
    client = boto_client(wire.endpoint)

    def habits():
        client.put_object(Bucket=BUCKET, Key="owner", Body=b"x")
        url = client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": "owner"})
        return set(wire.log[-1].headers), set(parse_qs(urlsplit(url).query))

    before = habits()
    bucket = open_bucket(wire.options, client)
    upload = bucket.start_upload("k", "text/plain")
    bucket.finish_upload("k", upload, [bucket.put_part("k", upload, 1, 0, b"abc")])
    assert bucket.read("k", 1, 3) == b"bc"
    assert bucket.delete(["k"]) == {}
    bucket.close()
    assert habits() == before


@pytest.mark.parametrize("borrowed", [False, True])
def test_children_of_fork_read_their_own_replies(minio_options, borrowed):
    client = boto_client(minio_options["endpoint_url"]) if borrowed else None
    bucket = open_bucket(minio_options, client)
    for n in range(4):
        bucket.put(str(n), b"%d" % n)

    def read(n):
        for _ in range(50):
            assert bucket.get(str(n), limit=BIG).data == b"%d" % n

    assert in_forks(4, read) == [0] * 4
    read(0)
