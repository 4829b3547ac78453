import json
import threading
from contextlib import closing, suppress
from itertools import count
from uuid import uuid4

import pytest

import s3store
from s3store.buckets.base import BINARY, Missing, Refused
from s3store.buckets.memory import MemoryBucket
from s3store.journal.engine import Engine
from s3store.runtime import Runtime
from s3store.settings import Settings
from s3store.upkeep.doctor import doctor
from tests.support import servers
from tests.support.proxy import Reply


def examine(options, **settings):
    return doctor(Engine.connect(Settings(**options | settings)))


def examine_bucket(bucket, runtime=None):
    return doctor(Engine(bucket, runtime or Runtime(), Settings(url="memory://")))


def finding(report, check):
    [found] = [found for found in report.findings if found.check == check]
    return found


def failed(report):
    return [found.check for found in report.findings if found.status == "failed"]


def test_a_sound_server_passes_and_is_left_as_it_was(shared_options):
    engine = Engine.connect(Settings(**shared_options))
    report = doctor(engine)
    assert report.ok, report
    assert [found.check for found in report.findings] == [
        *("list", "write", "if-none-match", "if-match", "race", "latency", "link", "delete"),
        *("lifecycle", "versioning", "object-lock"),
    ]
    assert list(engine.client.objects("")) == []


def test_lost_replies_and_slow_downs_are_not_blamed_on_conditions(minio_wire):
    minio_wire.set(drop=0.2, errors={503: 0.05, 409: 0.05})
    report = examine(minio_wire.options)
    assert report.ok, report


@pytest.mark.parametrize("header", ["if-match", "if-none-match"])
def test_an_ignored_condition_is_named(wire, header):
    wire.set(rule=lambda request: request.headers.pop(header, None) and None)
    report = examine(wire.options)
    assert failed(report) == [header]
    assert not report.ok
    assert f"ignores {header}" in finding(report, header).detail.lower()


def test_conditions_that_are_not_implemented(wire):
    wire.set(rule=lambda r: Reply(501) if {"if-match", "if-none-match"} & {*r.headers} else None)
    assert "conditional writes" in finding(examine(wire.options), "if-match").detail


def test_a_server_that_refuses_the_right_etag(wire):
    wire.set(rule=lambda request: Reply(412) if "if-match" in request.headers else None)
    assert failed(examine(wire.options)) == ["if-match"]


def test_a_server_that_checks_and_then_writes_fails_the_race():
    class Racy(MemoryBucket):
        both_checked = threading.Barrier(2)

        def swap(self, key, data, etag):
            current = None
            with suppress(Missing):
                current = self._find(key).etag
            if current != etag:
                raise Refused
            if len(data) > 1000:  # Only the race's writes are large.
                with suppress(threading.BrokenBarrierError):
                    self.both_checked.wait(60)
                    self.both_checked.abort()
            return self._store(key, data, BINARY)

    assert failed(examine_bucket(Racy())) == ["race"]


def test_a_slow_server_is_a_warning():
    runtime, seconds = Runtime(), count()
    runtime.monotonic = lambda: next(seconds)
    report = examine_bucket(MemoryBucket(), runtime)
    assert report.ok
    assert finding(report, "latency").status == "warning"


def test_a_missing_bucket_is_one_finding(s3_options):
    [found] = examine(s3_options, url="s3://no-such-bucket/p").findings
    assert (found.status, "does not exist" in found.detail) == ("failed", True)


@pytest.mark.parametrize(("method", "check"), [("PUT", "write"), ("POST", "delete")])
def test_a_missing_permission(wire, method, check):
    wire.set(rule=lambda request: Reply(403, "AccessDenied") if request.method == method else None)
    report = examine(wire.options)
    assert failed(report) == [check]
    assert "denied" in finding(report, check).detail


def test_settings_that_cannot_be_read_are_not_called_fine(wire):
    settings = ("lifecycle", "versioning", "object-lock")
    wire.set(rule=lambda request: Reply(403) if request.query in settings else None)
    report = examine(wire.options, read_only=True)
    assert [found.status for found in report.findings] == ["ok", *["skipped"] * 2, *["warning"] * 3]
    assert not any(request.is_write for request in wire.log)


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("answer", [None, Reply(400), Reply(200, body=b"<html>Sign in")])
def test_a_link_is_fetched_without_credentials(wire, monkeypatch, answer, read_only):
    monkeypatch.setattr("s3store.upkeep.doctor._RACES", 1)
    s3store.open(**wire.options).conversations.append("c", "hello")
    wire.set(rule=lambda request: answer if "X-Amz-Signature" in request.query else None)
    report = examine(wire.options, read_only=read_only)
    assert finding(report, "link").status == ("failed" if answer else "ok")
    [request] = [request for request in wire.log if "X-Amz-Signature" in request.query]
    assert "authorization" not in request.headers


class OwnBucket:
    def __init__(self, client, endpoint):
        self.client, self.name = client, f"doctor-{uuid4().hex[:12]}"
        self.options = {"endpoint_url": endpoint, "region": servers.REGION, "read_only": True}
        client.create_bucket(Bucket=self.name)

    def set_rule(self, rule):
        rules = {"Rules": [{"ID": "tidy", "Status": "Enabled", **rule}]}
        self.client.put_bucket_lifecycle_configuration(
            Bucket=self.name, LifecycleConfiguration=rules
        )

    def set_versioning(self, status):
        self.client.put_bucket_versioning(
            Bucket=self.name, VersioningConfiguration={"Status": status}
        )

    def finding(self, check, prefix="agents"):
        return finding(examine(self.options, url=f"s3://{self.name}/{prefix}"), check)


@pytest.fixture
def bucket(moto):
    with closing(servers.boto_client(moto)) as client:
        own = OwnBucket(client, moto)
        yield own
        client.delete_bucket(Bucket=own.name)


EXPIRE = {"Expiration": {"Days": 30}}
TAG = {"Key": "temporary", "Value": "yes"}


def moved_to(storage_class):
    return {"Filter": {"Prefix": ""}, "Transitions": [{"Days": 30, "StorageClass": storage_class}]}


@pytest.mark.parametrize(
    ("prefix", "rule", "status"),
    [
        ("agents", {"Filter": {"Prefix": ""}, **EXPIRE}, "failed"),
        ("agents", {"Filter": {"Prefix": "age"}, **EXPIRE}, "failed"),
        ("agents", {"Filter": {"Prefix": "agents/objects/runs/"}, **EXPIRE}, "failed"),
        (
            "agents",
            {"Filter": {"And": {"Prefix": "agents/", "ObjectSizeGreaterThan": 9}}, **EXPIRE},
            "failed",
        ),
        ("agents", moved_to("GLACIER"), "failed"),
        ("agents", moved_to("STANDARD_IA"), "ok"),
        ("agents", {"Filter": {"Prefix": "agents2/"}, **EXPIRE}, "ok"),
        ("agents", {"Filter": {"Tag": TAG}, **EXPIRE}, "ok"),
        ("agents", {"Filter": {"Prefix": ""}, "Status": "Disabled", **EXPIRE}, "ok"),
        ("", {"Filter": {"Prefix": "logs/"}, **EXPIRE}, "ok"),
        ("", {"Filter": {"Prefix": "scopes/acme/"}, **EXPIRE}, "failed"),
    ],
)
def test_lifecycle_rules(bucket, prefix, rule, status):
    bucket.set_rule(rule)
    found = bucket.finding("lifecycle", prefix)
    assert found.status == status
    assert ("'tidy'" in found.detail) == bool(found.fix) == (status == "failed")


@pytest.mark.parametrize(("prefix", "status"), [("", "failed"), ("logs/", "ok")])
def test_a_rule_in_the_old_form_without_a_filter(wire, prefix, status):
    body = (
        f"<LifecycleConfiguration><Rule><Prefix>{prefix}</Prefix><Status>Enabled</Status>"
        "<Expiration><Days>1</Days></Expiration></Rule></LifecycleConfiguration>"
    ).encode()
    wire.set(rule=lambda request: Reply(200, body=body) if request.query == "lifecycle" else None)
    assert finding(examine(wire.options, read_only=True), "lifecycle").status == status


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_the_printed_rule_cures_endless_versions(bucket, status):
    bucket.set_versioning(status)
    found = bucket.finding("versioning")
    assert found.status == "warning"
    cure = json.loads(found.fix[found.fix.index("{") :])

    bucket.set_rule(cure | {"Filter": {"Prefix": "agents/outputs/"}})
    assert bucket.finding("versioning").status == "warning"
    bucket.set_rule(cure)
    assert bucket.finding("versioning").status == bucket.finding("lifecycle").status == "ok"


@pytest.mark.parametrize(("spared", "status"), [([3], "warning"), ([3, None], "ok")])
def test_a_rule_that_spares_the_newest_old_versions(wire, spared, status):
    rules = "".join(
        f"<Rule><ID>tidy</ID><Status>Enabled</Status><Filter/><NoncurrentVersionExpiration>"
        f"{f'<NewerNoncurrentVersions>{n}</NewerNoncurrentVersions>' if n else ''}"
        "<NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration></Rule>"
        for n in spared
    )
    answers = {
        "lifecycle": f"<LifecycleConfiguration>{rules}</LifecycleConfiguration>",
        "versioning": "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
    }
    wire.set(rule=lambda r: r.query in answers and Reply(200, body=answers[r.query].encode()))
    found = finding(examine(wire.options, read_only=True), "versioning")
    assert found.status == status
    assert ("NewerNoncurrentVersions is 3" in found.detail) == (status == "warning")


def test_object_lock(bucket):
    def lock(**rule):
        stated = {"ObjectLockEnabled": "Enabled", **rule}
        bucket.client.put_object_lock_configuration(
            Bucket=bucket.name, ObjectLockConfiguration=stated
        )
        found = bucket.finding("object-lock")
        assert found.status == "warning"
        return found.detail

    bucket.set_versioning("Enabled")
    assert bucket.finding("object-lock").status == "ok"
    assert "that someone locks" in lock()
    assert "every new object" in lock(Rule={"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}})


def test_it_leaves_an_archive_as_it_was(tmp_path):
    archive = s3store.open(tmp_path)
    archive.conversations.append("c", "hello")
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*/**/*") if path.is_file()}
    assert archive.doctor().ok
    after = {path: path.read_bytes() for path in tmp_path.glob("[!.]*/**/*") if path.is_file()}
    assert after == before != {}
