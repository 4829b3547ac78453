"""A delete that the server refuses is a failure of the job that asked for it."""

import os

import pytest

import s3store
from tests.support.proxy import Reply


def refusing_each_key(request):
    """What S3 answers when a policy denies the keys: a 200, with an error for each."""
    keys = [part.partition(b"</Key>")[0] for part in request.body.split(b"<Key>")[1:]]
    errors = b"".join(b"<Error><Key>%s</Key><Code>AccessDenied</Code></Error>" % k for k in keys)
    return Reply(200, body=b"<DeleteResult>%s</DeleteResult>" % errors)


def a_deleted_conversation(archive):
    archive.artifacts.put("c", "a.txt", "secret")
    archive.conversations.delete("c")


def a_segment_that_gc_itself_replaces(archive):
    archive.conversations.extend("c", [os.urandom(20_000).hex() for _ in range(10)])
    archive.conversations.pop("c")


def an_earlier_save_of_an_output(archive):
    for text in ("secret", "public"):
        archive.outputs.save("o", text)


@pytest.mark.parametrize("refusal", [refusing_each_key, lambda request: Reply(501)])
@pytest.mark.parametrize(
    ("job", "prepare"),
    [
        ("gc", a_deleted_conversation),
        ("gc", a_segment_that_gc_itself_replaces),
        ("gc", an_earlier_save_of_an_output),
        ("erase", a_segment_that_gc_itself_replaces),
        ("erase", an_earlier_save_of_an_output),
    ],
)
def test_a_refused_delete_is_never_silent(wire, job, prepare, refusal):
    archive = s3store.open(**wire.options)
    with wire.faults(rule=lambda r: refusal(r) if r.query.startswith("delete") else None):
        prepare(archive)
        report = getattr(archive, job)()
    assert not report.ok
    assert any(word in report.failures[0].reason for word in ("AccessDenied", "501"))
    assert archive.gc(min_age="0s").ok
