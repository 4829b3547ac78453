from datetime import timedelta
from unittest.mock import patch

import pytest

import s3store
from s3store import (
    CorruptError,
    InvalidValueError,
    NotFoundError,
    OutcomeUnknownError,
    TooLargeError,
    UnavailableError,
)
from s3store.buckets.base import Transient
from tests.support.proxy import DROP_REPLY, Reply, once
from tests.support.stored import earlier, keys, zero

LINES = "".join(f"line {n} é\n" for n in range(1000))
owners = pytest.mark.parametrize("owner", [{}, {"conversation_id": "c"}], ids=["free", "owned"])


@owners
def test_save_read_list_delete(archive, owner, tmp_path):
    outputs = archive.outputs
    texts = {"o1": "", "o10": LINES, "a/B": "half \ud83d, NUL \0, CRLF \r\n"}
    for id, text in texts.items():
        outputs.save(id, "superseded", **owner)
        outputs.save(id, text, **owner)
    assert {id: outputs.get(id, **owner) for id in texts} == texts
    assert outputs.read("o10", offset=400, limit=2, **owner) == "line 400 é\nline 401 é\n"
    assert outputs.read("o10", max_bytes=8, **owner) == "line 0 "
    first = outputs.list(limit=2, **owner)
    rest = outputs.list(limit=2, cursor=first.cursor, **owner)
    assert {o.id: o.lines for o in [*first, *rest]} == {"o1": 0, "o10": 1000, "a/B": 1}
    assert (len(first), len(rest), rest.cursor) == (2, 1, None)
    outputs.delete("o1", **owner)
    for call in outputs.get, outputs.delete:
        with pytest.raises(NotFoundError):
            call("o1", **owner)
    outputs.get_file("o10", tmp_path / "text", **owner)
    saved = outputs.save_file(None, tmp_path / "text", **owner)
    assert (outputs.get(saved.id, **owner), saved.size) == (LINES, len(LINES.encode()))


@owners
def test_truncate(archive, owner):
    assert archive.outputs.truncate("short", **owner) == s3store.Truncated("short", None)
    assert archive.stats().requests == 0
    cut = archive.outputs.truncate(LINES, max_lines=10, **owner)
    assert cut.preview.startswith("line 0 ")
    assert "line 999 " in cut.preview
    assert cut.id in cut.preview
    assert archive.outputs.get(cut.id, **owner) == LINES


def test_cleanup_leaves_young_and_owned_outputs(archive):
    outputs = archive.outputs
    outputs.save("o", "first")
    outputs.save("o", "second")
    outputs.save("o", "owned", conversation_id="c")
    assert outputs.cleanup(older_than="7 days") == outputs.cleanup("never") == 0
    assert (outputs.get("o"), len(keys(archive, "outputs/"))) == ("second", 1)
    assert outputs.cleanup(older_than=timedelta(0)) == 1
    assert (outputs.list().items, outputs.get("o", conversation_id="c")) == ([], "owned")
    assert [key[-10:] for key in keys(archive, "outputs/")] == ["is-expired"]
    with earlier(archive, hours=-2):
        assert outputs.cleanup("7 days") == 0
    assert keys(archive, "outputs/") == []


def test_a_save_that_races_cleanup_is_kept(wire, s3_options):
    outputs, other = s3store.open(**wire.options).outputs, s3store.open(**s3_options).outputs
    outputs.save("o", "old")

    def save_before_the_delete(request):
        if "delete" in request.query:
            other.save("o", "new")

    with wire.faults(rule=save_before_the_delete):
        assert outputs.cleanup(timedelta(0)) == 1
    assert outputs.get("o") == "new"


def test_an_output_that_is_replaced_while_it_is_listed_stays_listed(wire, s3_options):
    other = s3store.open(**s3_options).outputs
    other.save("o", "old")
    once_only = iter([True])

    def replace_before_the_read(request):
        if not request.is_list and next(once_only, False):
            other.save("o", "newer")
            other.cleanup("1 day")

    with wire.faults(rule=replace_before_the_read):
        assert [(o.id, o.size) for o in s3store.open(**wire.options).outputs.list()] == [("o", 5)]


def test_a_failed_delete_is_reported_and_brings_no_old_text_back(wire):
    archive = s3store.open(**wire.options)
    archive.outputs.save("o", "old")
    archive.outputs.save("o", "new")
    key = wire.options["url"].split("/", 3)[3] + "/" + keys(archive, "outputs/")[0]
    body = f"<DeleteResult><Error><Key>{key}</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    rule = once(Reply(200, body=body.encode()), lambda request: request.method == "POST")
    with wire.faults(rule=rule), pytest.raises(UnavailableError, match="AccessDenied"):
        archive.outputs.cleanup(timedelta(0))
    assert archive.outputs.list().items == []


REMOVALS = {
    "delete": lambda archive, id: archive.outputs.delete(id),
    "cleanup": lambda archive, id: archive.outputs.cleanup(timedelta(0)),
    "gc": lambda archive, id: (archive.retention.set(outputs=timedelta(0, 0, 1)), archive.gc()),
    "erase": lambda archive, id: archive.erase(),
}


def unanswered_save(archive, id, text):
    """Returns a function that makes the save's request land."""
    archive._engine.prepare_to_write()
    bucket = archive._engine.client.bucket
    silence = patch.object(bucket, "put", side_effect=Transient("no answer"))
    with silence as put, pytest.raises(OutcomeUnknownError):
        archive.outputs.save(id, text)
    return lambda: bucket.put(*put.call_args.args)


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("id", ["o", None])
def test_a_save_that_lands_after_a_removal_stays_removed(options, removal, id):
    archive = s3store.open(**options)
    if id:
        archive.outputs.save(id, "first")
    land = unanswered_save(s3store.open(**options, timeout=0.01), id, "late")
    if not id:
        land()  # What lands later is its repeat.
        id = archive.outputs.list().items[0].id
    REMOVALS[removal](archive, id)
    archive.retention.clear()
    archive.gc(min_age="0s")
    land()
    with pytest.raises(NotFoundError):
        archive.outputs.get(id)
    assert (archive.outputs.list().items, archive.check().counts) == ([], {})
    with earlier(archive, hours=1):  # Not even a slow clock loses a save that begins afterwards.
        archive.outputs.save(id, "again")
    land()
    archive.gc()
    assert (archive.outputs.get(id), len(keys(archive, "outputs/"))) == ("again", 1)


def test_a_save_that_lands_late_does_not_replace_a_newer_one(options):
    archive = s3store.open(**options)
    land = unanswered_save(s3store.open(**options, timeout=0.01), "o", "old")
    archive.outputs.save("o", "new")
    land()
    assert archive.outputs.get("o") == "new"


def test_a_delete_between_a_lost_reply_and_the_repeat_holds(wire, s3_options):
    outputs, other = s3store.open(**wire.options).outputs, s3store.open(**s3_options).outputs
    outputs.save("checks", "the server")
    actions = iter([lambda: DROP_REPLY, lambda: other.delete("o")])
    with wire.faults(rule=lambda request: next(actions)() if request.is_write else None):
        outputs.save("o", "text")
    assert [output.id for output in other.list()] == ["checks"]


def test_a_copy_restores_a_deleted_output():
    archive, backup = s3store.open("memory://"), s3store.open("memory://")
    saved = archive.scope("Ann").outputs.save("o", "text")
    archive.copy(backup)
    archive.scope("Ann").outputs.delete("o")
    assert (archive.scopes(), archive.copy(backup).counts) == ([], {})
    assert backup.copy(archive).counts == {"output": 1}
    assert archive.scope("Ann").outputs.info("o") == saved


def test_cleanup_of_everything_trusts_no_clock(archive):
    archive.outputs.save("o", "text")
    with earlier(archive, hours=0.001):
        assert archive.outputs.cleanup(timedelta(0)) == 1
    assert archive.outputs.list().items == []


def test_an_unanswered_save_is_not_called_refused(wire):
    outputs = s3store.open(**wire.options, timeout=0.2).outputs
    outputs.save(None, "checks the server")
    with wire.faults(rule=lambda request: DROP_REPLY), pytest.raises(OutcomeUnknownError):
        outputs.save(None, "lands")


def test_one_damaged_output_hides_no_other(archive):
    for id in "abc":
        archive.outputs.save(id, id)
    zero(archive, keys(archive, "outputs/b")[0])
    page = archive.outputs.list()
    assert ([o.id for o in page], len(page.damaged)) == (["a", "c"], 1)
    with pytest.raises(CorruptError):
        archive.outputs.get("b")


def test_bad_input_stores_nothing(tmp_path):
    archive = s3store.open("memory://", output_max_bytes=10)
    (tmp_path / "binary").write_bytes(b"\xff")
    with pytest.raises(TooLargeError):
        archive.outputs.save("o", "é" * 6)
    with pytest.raises(InvalidValueError):
        archive.outputs.save("o", b"bytes")
    with pytest.raises(InvalidValueError, match="UTF-8"):
        archive.outputs.save_file("o", tmp_path / "binary")
    with pytest.raises(InvalidValueError):
        archive.outputs.cleanup(7)
    with pytest.raises(InvalidValueError):
        archive.outputs.cleanup(timedelta(days=-1))
    assert keys(archive, "outputs/") == []
