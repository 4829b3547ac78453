"""What users see of boto3's habits: links, checksums, headers and credentials."""

import hashlib
import json
import os
import pickle
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit
from urllib.request import urlopen
from uuid import uuid4

import boto3
import botocore.session
import pytest
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.retries.standard import ThrottledRetryableChecker, TransientRetryableChecker

import s3store
from s3store.buckets.client import SINGLE
from s3store.errors import AccessDeniedError, ConfigError, UnavailableError
from tests.support import quirks
from tests.support.amazon import ADDRESS, amazon, download
from tests.support.proxy import DROP_REQUEST, Proxy, Reply, once
from tests.support.servers import BUCKET, ENVIRONMENT, boto_client

KEY, SECRET = ENVIRONMENT["AWS_ACCESS_KEY_ID"], ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]
ACCESS_POINT = "arn:aws:s3:eu-west-1:123456789012:accesspoint/agents"

either_client = pytest.mark.parametrize("borrowed", [False, True], ids=["ours", "borrowed"])


def opened(wire, borrowed=False, **settings):
    client = boto_client(wire.endpoint) if borrowed else None
    return s3store.open(**wire.options, client=client, artifact_max_bytes="20 MiB", **settings)


def use_every_request(archive):
    """Write whole and in parts, read, list and delete. Nothing may stay."""
    large = os.urandom(SINGLE + 1)
    archive.artifacts.put("c", "large.bin", large)
    archive.artifacts.put("c", "small.bin", b"small")
    assert archive.artifacts.get("c", "large.bin").data == large
    with urlopen(archive.artifacts.url("c", "small.bin")) as reply:
        assert reply.read() == b"small"
    archive.conversations.delete("c")
    archive.close()
    assert archive.gc().ok
    assert not list(archive._engine.client.objects("objects/"))


@either_client
@pytest.mark.parametrize(
    ("region", "variant", "home", "host"),
    [
        (None, None, "eu-west-1", "s3.eu-west-1"),
        (None, None, "us-east-1", "s3"),
        ("us-west-2", None, "eu-west-1", "s3.eu-west-1"),
        ("ap-east-1", None, "ap-east-1", "s3.ap-east-1"),
        ("us-east-1", "FIPS", "us-west-2", "s3-fips.us-west-2"),
        ("us-east-1", "DUALSTACK", "eu-west-1", "s3.dualstack.eu-west-1"),
    ],
)
def test_a_link_is_for_the_buckets_region(moto, monkeypatch, borrowed, region, variant, home, host):
    if variant:
        monkeypatch.setenv(f"AWS_USE_{variant}_ENDPOINT", "true")
    with amazon(moto, home):
        how = {"client": boto3.Session().client("s3", region)} if borrowed else {"region": region}
        archive = s3store.open(f"s3://{BUCKET}/{uuid4().hex}", **how)
        archive.artifacts.put("c", "a.txt", b"hello")
        link = archive.artifacts.url("c", "a.txt")
        assert download(link) == (200, b"hello")
        assert download(link.replace("Expires=3600", "Expires=3601"))[0] == 403
    assert urlsplit(link).netloc == f"{BUCKET}.{host}.amazonaws.com"


@pytest.mark.parametrize(
    ("name", "region", "fips", "host"),
    [
        (BUCKET, None, False, "s3.us-west-2"),
        (BUCKET, "us-east-2", True, "s3-fips.us-west-2"),
        (ACCESS_POINT, "us-east-2", False, "agents-123456789012.s3-accesspoint.eu-west-1"),
    ],
)
def test_a_borrowed_client_in_the_wrong_region_can_be_pickled_and_copied_from(
    moto, name, region, fips, host
):
    with amazon(moto, host.rpartition(".")[2]):
        client = boto3.Session().client("s3", region, config=Config(use_fips_endpoint=fips))
        archive = s3store.open(f"s3://{name}/{uuid4().hex}", client=client)
        archive.artifacts.put("c", "a.txt", b"hello")
        link = pickle.loads(pickle.dumps(archive)).artifacts.url("c", "a.txt")
        assert download(link) == (200, b"hello")
        assert archive.copy(f"s3://{name}/{uuid4().hex}").counts == {"conversation": 1}
    assert urlsplit(link).netloc == f"{host}.amazonaws.com"


def test_doctor_fetches_its_link_from_the_buckets_region(moto):
    url = f"s3://{BUCKET}/{uuid4().hex}"
    s3store.open(url, endpoint_url=moto).conversations.append("c", "hello")
    with amazon(moto, "eu-west-1") as wire:
        assert s3store.open(url, read_only=True).doctor().ok
    assert [request.status for request in wire.log if "X-Amz-Signature" in request.query] == [200]


def test_a_link_keeps_a_custom_endpoint_and_takes_its_region(moto):
    with amazon(moto, "garden"):
        archive = s3store.open(f"s3://{BUCKET}/{uuid4().hex}", endpoint_url="https://s3.test:9000")
        archive.artifacts.put("c", "a.txt", b"hello")
        link = archive.artifacts.url("c", "a.txt")
        assert download(link) == (200, b"hello")
    assert link.startswith(f"https://s3.test:9000/{BUCKET}/")


def test_an_access_point_stands_for_a_bucket(moto):
    prefix = uuid4().hex
    with amazon(moto, "eu-west-1") as wire:
        archive = s3store.open(f"s3://{ACCESS_POINT}/{prefix}", region="us-west-2")
        archive.artifacts.put("c", "a.txt", b"hello")
        assert download(archive.artifacts.url("c", "a.txt")) == (200, b"hello")
    hosts = {urlsplit(request.headers[ADDRESS]).netloc for request in wire.log}
    assert hosts == {"agents-123456789012.s3-accesspoint.eu-west-1.amazonaws.com"}
    direct = s3store.open(f"s3://{BUCKET}/{prefix}", endpoint_url=moto)
    assert direct.artifacts.get("c", "a.txt").data == b"hello"


@pytest.fixture
def unknown(moto):
    """A proxy in front of a server that is not known to check the SHA-256 in a signature."""
    options = {"url": f"s3://{BUCKET}/{uuid4().hex}"}
    with Proxy(moto, options=options) as wire:
        yield wire


@either_client
def test_object_lock_and_old_gateways_get_the_checksum_that_both_take(unknown, borrowed):
    unknown.set(rule=lambda request: quirks.object_lock(request) or quirks.only_md5(request))
    use_every_request(opened(unknown, borrowed))
    assert not {400, 501} & {request.status for request in unknown.log}


def test_a_body_that_was_damaged_on_the_way_is_sent_again(minio_wire):
    def damage(request):
        if "/objects/" in request.path and "content-md5" in request.headers and not damaged:
            damaged.append(request)
            request.headers["content-md5"] = b64encode(bytes(16)).decode()

    damaged = []
    minio_wire.set(rule=damage)
    archive = opened(minio_wire)
    archive.artifacts.put("c", "a.txt", b"hello")
    assert [request.status for request in damaged] == [400]
    assert archive.artifacts.get("c", "a.txt").data == b"hello"


def large_bodies(wire):
    return [request for request in wire.log if request.sent > 2**20]


@pytest.mark.parametrize("size", [2**21, SINGLE + 1], ids=["whole", "in parts"])
def test_minio_checks_a_large_body_by_its_signature_alone(minio_wire, size):
    def damage(request, **_):
        if int(request.headers.get("Content-Length", 0)) > 2**20 and next(first, False):
            request.body = bytes(int(request.headers["Content-Length"]))

    data, first, client = os.urandom(size), iter([True]), boto_client(minio_wire.endpoint)
    archive = s3store.open(**minio_wire.options, client=client, artifact_max_bytes="20 MiB")
    archive.artifacts.put("c", "sound.bin", data)
    assert {"content-md5" in request.headers for request in large_bodies(minio_wire)} == {False}
    client.meta.events.register("before-send.s3", damage)
    archive.artifacts.put("c", "damaged.bin", data)
    assert [request.status for request in large_bodies(minio_wire)].count(400) == 1
    assert archive.artifacts.get("c", "damaged.bin").data == data


@either_client
@pytest.mark.parametrize("size", [2**21, SINGLE + 1], ids=["whole", "in parts"])
def test_object_lock_has_to_ask_for_the_md5_of_large_bodies_once(minio_wire, borrowed, size):
    minio_wire.set(rule=quirks.object_lock)
    archive, data = opened(minio_wire, borrowed), os.urandom(size)
    archive.artifacts.put("c", "first.bin", data)
    assert 400 in {request.status for request in large_bodies(minio_wire)}
    assert archive.artifacts.get("c", "first.bin").data == data
    with minio_wire.measure(0) as cost:
        archive.artifacts.put("c", "second.bin", data)
    assert {request.status for request in cost.log} == {200}


def test_a_server_that_hangs_up_on_a_body_without_md5_gets_one(minio_wire):
    minio_wire.set(rule=lambda request: quirks.object_lock(request) and DROP_REQUEST)
    opened(minio_wire).artifacts.put("c", "a.bin", bytes(2**21))
    assert [request.status for request in large_bodies(minio_wire)] == [0, 200]


def test_a_client_that_signs_no_body_always_sends_its_md5(minio_wire):
    client = boto_client(minio_wire.endpoint, config=Config(s3={"payload_signing_enabled": False}))
    s3store.open(**minio_wire.options, client=client).artifacts.put("c", "a.bin", bytes(2**21))
    assert ["content-md5" in request.headers for request in large_bodies(minio_wire)] == [True]


@pytest.mark.parametrize("has_md5", [True, False], ids=["not for security", "not at all"])
def test_a_python_in_fips_mode(unknown, monkeypatch, has_md5):
    def restricted(name, *data, usedforsecurity=True):
        if name == "md5" and (usedforsecurity or not has_md5):
            raise ValueError("unsupported hash type md5")
        return new(name, *data)

    new = hashlib.new
    monkeypatch.setattr(hashlib, "new", restricted)
    monkeypatch.setattr(hashlib, "md5", lambda *data, **how: restricted("md5", *data, **how))
    unknown.set(rule=quirks.object_lock)
    use_every_request(opened(unknown))
    assert {"content-md5" in r.headers for r in unknown.log if r.method == "PUT"} == {has_md5}


@either_client
def test_requester_pays(wire, borrowed):
    wire.set(rule=quirks.requester_pays)
    with pytest.raises(AccessDeniedError, match="requester_pays"):
        opened(wire, borrowed).conversations.append("c", "hello")
    use_every_request(opened(wire, borrowed, requester_pays=True))
    report = opened(wire, borrowed, requester_pays=True, read_only=True).doctor()
    assert {found.status for found in report.findings} == {"ok", "skipped"}


def test_two_archives_on_one_client_keep_their_own_settings(wire):
    client = boto_client(wire.endpoint, config=Config(retries={"total_max_attempts": 1}))
    for pays in (True, False, True):
        s3store.open(wire.options["url"], client=client, requester_pays=pays).scopes()
        assert ("x-amz-request-payer" in wire.log[-1].headers) == pays


def test_a_bucket_that_demands_aes256(moto):
    options = {"url": f"s3://{BUCKET}/{uuid4().hex}"}
    with Proxy(moto, options=options, rule=quirks.demanding_encryption("AES256")) as wire:
        with pytest.raises(AccessDeniedError, match="`encryption`"):
            opened(wire).conversations.append("c", "hello")
        use_every_request(opened(wire, encryption="aes256"))


def test_all_that_botocore_retries_is_retried(wire):
    archive = opened(wire)
    archive._engine.runtime.sleep = lambda seconds: None
    codes = {
        *ThrottledRetryableChecker._THROTTLED_ERROR_CODES,
        *TransientRetryableChecker._TRANSIENT_ERROR_CODES,
    }
    for code in sorted(codes):
        wire.set(rule=once(Reply(400, code)))
        assert archive.scopes() == []
    assert archive.stats().retries == len(codes)


@pytest.fixture
def keys_file(tmp_path, monkeypatch):
    """The only source of credentials: a file, which does not exist yet."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return tmp_path / "credentials"


def write_keys(path, key=KEY):
    path.write_text(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {SECRET}\n")


def test_credentials_that_come_late_are_found(wire, keys_file):
    archive = opened(wire)
    with pytest.raises(ConfigError, match="No credentials"):
        archive.conversations.append("c", "early")
    write_keys(keys_file)
    archive.conversations.append("c", "late")
    assert [message.data for message in archive.conversations.messages("c")] == ["late"]


def test_credentials_that_the_server_calls_expired_are_looked_up_again(wire, keys_file):
    write_keys(keys_file, "old")
    expired = Reply(400, "ExpiredToken")
    wire.set(rule=lambda request: expired if "=old/" in request.headers["authorization"] else None)
    archive = opened(wire)
    with pytest.raises(AccessDeniedError, match="ExpiredToken"):
        archive.scopes()
    write_keys(keys_file)
    archive.conversations.append("c", "hello")


def hours_from_now(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).isoformat()


@pytest.mark.parametrize("fault", ["expired", "garbled", "failed"])
def test_a_helper_that_gives_bad_credentials_for_a_while(wire, keys_file, fault):
    answer = keys_file.with_name("answer.json")
    keys_file.write_text(f"[default]\ncredential_process = cat {answer}\n")
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET}
    if fault != "failed":
        stale = json.dumps(keys | {"Expiration": hours_from_now(-1)})
        answer.write_text(stale if fault == "expired" else SECRET)
    archive = opened(wire, timeout=0)
    with pytest.raises(UnavailableError, match="credentials") as caught:
        archive.conversations.append("c", "early")
    assert SECRET not in str(caught.value)
    answer.write_text(json.dumps(keys | {"Expiration": hours_from_now(1)}))
    archive.conversations.append("c", "late")
    assert [message.data for message in archive.conversations.messages("c")] == ["late"]


def test_a_borrowed_client_whose_credentials_refresh_as_expired(wire):
    def refresh():
        expiry = hours_from_now(hours.pop(0))
        return {"access_key": KEY, "secret_key": SECRET, "token": None, "expiry_time": expiry}

    hours = [-1, -1, 1]
    session = botocore.session.get_session()
    session._credentials = RefreshableCredentials.create_from_metadata(refresh(), refresh, "test")
    client = session.create_client("s3", "us-east-1", endpoint_url=wire.endpoint)
    assert s3store.open(wire.options["url"], client=client).scopes() == []
    assert not hours
