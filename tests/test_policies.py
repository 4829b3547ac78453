"""The IAM policies in docs/providers.md, and those of release 0.1.0, enforced by MinIO."""

import json
import os
import re
from itertools import product
from pathlib import Path

import boto3
import pytest

import s3store
from s3store.buckets.client import SINGLE
from s3store.errors import AccessDeniedError
from s3store.names import SCOPE_MAX_DEPTH
from tests.support.servers import BUCKET, REGION, boto_client

pytestmark = pytest.mark.skipif("S3STORE_TEST_ENDPOINT" in os.environ, reason="needs MinIO's IAM")

ROOT = Path(__file__).parents[1]
WORDS = ("outputs", "objects", "marks", "notes", "scratch", "heads", "scopes", "gc-0-of-1")
DEEPEST = ("heads", "outputs", "scopes", "notes", "objects", "heads")


def documented():
    page = (ROOT / "docs/providers.md").read_text()
    blocks = re.findall(r"^```json\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    statements = [json.loads(block)["Statement"] for block in blocks]
    return dict(zip(("reader", "writer", "job"), statements, strict=True))


def released():
    return json.loads((ROOT / "tests/fixtures/policies-0.1.0.json").read_text())


def client_of(role, policies, options):
    """A client whose session may do only what the role's policies allow."""
    statements = policies[role] + (policies["writer"] if role == "job" else [])
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    policy = policy.replace("BUCKET/PREFIX", options["url"].removeprefix("s3://"))
    sts = boto3.Session().client("sts", REGION, endpoint_url=options["endpoint_url"])
    granted = sts.assume_role(
        RoleArn="arn:aws:iam::123456789012:role/any",
        RoleSessionName=role,
        Policy=policy.replace("BUCKET", BUCKET),
    )["Credentials"]
    return boto_client(
        options["endpoint_url"],
        aws_access_key_id=granted["AccessKeyId"],
        aws_secret_access_key=granted["SecretAccessKey"],
        aws_session_token=granted["SessionToken"],
    )


def deletable_heads(role, policies, options):
    """Which heads the server would delete, of those in scopes that are named after our folders."""
    prefix = options["url"].rpartition("/")[2]
    paths = [(), *product(WORDS), *product(WORDS, repeat=2)]
    paths += [DEEPEST, *((word,) * SCOPE_MAX_DEPTH for word in WORDS)]
    keys = [
        f"{prefix}/{''.join(f'scopes/{name}/' for name in path)}heads/runs/{id}"
        for path in paths
        for id in ("outputs", "gc-0-of-1")
    ]
    reply = client_of(role, policies, options).delete_objects(
        Bucket=BUCKET, Delete={"Objects": [{"Key": key} for key in keys]}
    )
    return set(keys) - {e["Key"] for e in reply.get("Errors", ()) if e["Code"] == "AccessDenied"}


@pytest.mark.parametrize("role", ["reader", "writer", "job"])
def test_no_role_can_delete_a_head(minio_options, role):
    assert deletable_heads(role, documented(), minio_options) == set()


def test_the_policies_of_the_first_release_could(minio_options):
    assert deletable_heads("writer", released(), minio_options)


@pytest.mark.parametrize("policies", [documented, released])
def test_each_role_can_do_its_work(minio_wire, tmp_path, monkeypatch, caplog, policies):
    monkeypatch.setattr("s3store.upkeep.doctor._RACES", 1)
    caplog.set_level("INFO", "s3store")
    options = minio_wire.options
    reader, writer, job = (
        s3store.open(
            options["url"], client=client_of(role, policies(), options), artifact_max_bytes="20 MiB"
        )
        for role in ("reader", "writer", "job")
    )
    writer.artifacts.put("c", "large.bin", os.urandom(SINGLE + 1))
    writer.artifacts.delete("c", "large.bin")
    for path in ((), DEEPEST):
        scope = writer.scope(*path)
        for text in ("first", "second"):
            scope.artifacts.put("c", "a.txt", text)
            scope.outputs.save("o", text)
            scope.memories.open("m").write([s3store.NewMemory(("ann",), "k", {"text": text})])
        scope.memories.open("m").write([s3store.NewMemory(("ann",), "k", None)])
        run = scope.runs.save(s3store.Run(id="r", state="IN_PROGRESS"))
        scope.runs.save(run.model_copy(update={"state": "COMPLETE"}))
        scope.outputs.delete("o")
    for _ in range(2):
        writer.conversations.append("c", "findable")
        assert writer.index().ok
    writer.close()

    assert reader.scope(*DEEPEST).sql("select count(*) from runs", fresh=False).fetchall() == [(1,)]
    assert reader.check(read_data=True).ok
    assert reader.export(tmp_path / "export").ok
    assert reader.copy(tmp_path / "copy").ok
    assert job.doctor().ok
    for path in ((), DEEPEST):
        assert job.scope(*path).gc(min_age="0s").ok
    assert job.erase().ok
    assert not [usage for usage in reader.du() if usage.records]
    assert 403 not in {request.status for request in minio_wire.log}
    assert "unused objects" not in caplog.text
    left = [entry.key for entry in job._engine.client.objects("") if entry.size]
    assert all(re.search(r"heads/\w+/[\w-]+$|^s3store.txt$", key) for key in left), left
    with pytest.raises(AccessDeniedError):
        reader.conversations.append("c", "hello")


def test_the_job_can_read_every_setting_of_a_locked_bucket(minio_options, monkeypatch):
    monkeypatch.setattr("s3store.buckets.s3.S3Bucket.versioning", lambda self: "enabled")
    client = client_of("job", documented(), minio_options)
    report = s3store.open(minio_options["url"], client=client, read_only=True).doctor()
    assert not [found for found in report.findings if "Could not be checked" in found.detail]


def test_a_role_for_one_scope_fails_only_for_a_catalog_or_a_hold_that_exists(minio_options):
    def narrowed(statement):
        resources = statement["Resource"]
        resources = [resources] if isinstance(resources, str) else resources
        own = [r.replace("PREFIX/", "PREFIX/scopes/org/scopes/ann/") for r in resources]
        return statement | {"Resource": own}

    policies = {role: [*map(narrowed, some)] for role, some in documented().items()}
    probe = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject"]}
    policies["writer"].append(probe | {"Resource": "arn:aws:s3:::BUCKET/PREFIX/s3store.txt"})
    tenant = s3store.open(minio_options["url"], client=client_of("job", policies, minio_options))
    ann, owner = tenant.scope("org", "ann"), s3store.open(**minio_options)

    owner.scope("org", "ann").retention.set(runs="30d")
    ann.outputs.save("o", "text")
    ann.outputs.delete("o")
    ann.conversations.append("c", "findable")
    assert ann.gc().ok and ann.index().ok and len(ann.search("findable")) == 1
    report = ann.erase()
    assert report.ok and report.counts["conversation"] == 1

    owner.index()
    assert [failure.key for failure in ann.erase().failures] == ["heads/catalogs/catalog"]
    owner.retention.hold("scope", "org")
    ann.conversations.append("c", "held")
    assert not ann.erase().ok and ann.conversations.messages("c")
