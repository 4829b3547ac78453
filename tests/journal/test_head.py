from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store import codec, names
from s3store.errors import CorruptError, TooLargeError
from s3store.journal import frames
from s3store.journal import head as heads
from s3store.journal.head import Contents, Head, Hold, Lease
from s3store.journal.layer import Layer, Row
from s3store.journal.segments import Segment
from tests.strategies import nested, texts

ADDRESS = names.ROOT.address("runs", "r")
STAMP = "~0-" + "a" * 16
SEGMENT = Segment(f"objects/runs/r/calls{STAMP}", 90, 40, 70, 2, 0, 1, 0, 0, 1, 2)
HEAD = Head(seq=3, commits="a" * 16 + "b" * 16, id="r", facts={"created": 1.5})


def with_section(count=3, end=3, segments=(SEGMENT,), key="k", objects=()):
    inline = Layer([Row(2, key, 1, b"1", objects)])
    return replace(HEAD, sections={"calls": Contents(count, end, segments, inline)})


@given(texts.filter(bool), texts, st.booleans())
def test_every_field_comes_back_and_the_size_tells_who_wrote(id, text, by_user):
    address = names.ROOT.address("runs", id)
    own = replace(SEGMENT, name=address.object_stem("calls") + STAMP)
    head = replace(
        with_section(segments=(own,), key=text),
        epoch=4,
        highest_version=9,
        retired_version=2,
        id=id,
        scope=(id, "$x"),
        written=1.25,
        by_user=by_user,
        lease=Lease("token", text, 2.5),
        hold=Hold(3.5, text),
        facts={"plan_id": text},
        marks={"all": address.marker_stem("all", "7") + STAMP},
    )
    body = heads.encode(head)
    assert len(body) > heads.TOMBSTONE_SIZE
    assert heads.written_by_user(len(body)) == by_user

    decoded = heads.decode(address, body)
    assert replace(decoded, sections={}) == replace(head, sections={})
    calls = decoded.sections["calls"]
    assert (calls.count, calls.end, calls.segments) == (3, 3, (own,))
    assert calls.inline.ordered() == [Row(2, text, 1, b"1")]


@pytest.mark.parametrize("number", [1, 2**53 - 1])
def test_a_tombstone_has_its_reserved_size_and_keeps_only_counters(number):
    dead = heads.tombstone(
        replace(HEAD, seq=number, epoch=number // 3, highest_version=number // 7)
    )
    body = heads.encode(dead)
    assert len(body) == heads.TOMBSTONE_SIZE
    assert heads.decode(ADDRESS, body) == dead
    assert (dead.id, dead.commits, dead.retired_version) == (None, "b" * 16, number // 7)


def test_a_tombstone_may_have_later_fields():
    fields = {"format": 1, "seq": 3, "epoch": 0, "commits": "b" * 16, "top": 0, "later": 1}
    frame = frames.compress(codec.dumps(fields) + b"\n")
    body = frame + frames.padding(heads.TOMBSTONE_SIZE - len(frame))
    assert heads.decode(ADDRESS, body) == heads.tombstone(HEAD)


@pytest.mark.parametrize("after", [b'"facts":{', b'"segments":[{'])
def test_a_later_field_is_damage_unless_it_can_be_written_back(after):
    text = frames.expand("", heads.encode(with_section()), 2**20, padded=True)
    refused = []
    for depth in range(codec.MAX_DEPTH - 8, codec.MAX_DEPTH + 2):
        later = b'%b"later":%b,' % (after, codec.dump_tree(nested(depth, leaf=0)))
        try:
            assert heads.encode(heads.decode(ADDRESS, frames.compress(text.replace(after, later))))
        except CorruptError:
            refused.append(depth)
    assert 0 < len(refused) < 10


def test_it_remembers_the_last_commits_by_number():
    head = Head()
    for seq in range(1, 301):
        head = Head(seq, commits=head.commits_with(f"{seq:016x}"))
    oldest = 301 - heads.REMEMBERED_COMMITS
    assert [head.commit_at(seq) for seq in (300, oldest)] == [f"{300:016x}", f"{oldest:016x}"]
    assert head.commit_at(oldest - 1) is None


def test_a_head_that_could_not_be_read_back_is_never_encoded():
    with pytest.raises(TooLargeError):
        heads.encode(replace(HEAD, facts={"note": "x" * heads.MAX_BYTES}))


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (replace(HEAD, id="other"), "another record"),
        (replace(HEAD, commits="xyz"), "no valid `commits`"),
        (replace(HEAD, written=float("nan")), "no valid `written`"),
        (replace(HEAD, marks={"all": f"marks/runs/all/1~other{STAMP}"}), "not its own"),
        (with_section(objects=(f"objects/runs/other/x{STAMP}",)), "not its own"),
        (with_section(objects=(f"objects/runs/r/../other/x{STAMP}",)), "not its own"),
        (with_section(segments=(replace(SEGMENT, name="heads/runs/r"),)), "not its own"),
        (with_section(segments=(SEGMENT, SEGMENT)), "twice"),
        (with_section(segments=(replace(SEGMENT, high=3),)), "beyond the end"),
        (with_section(end=2), "beyond the end"),
        (with_section(count=4), "count"),
        (with_section(count=0), "count"),
        (with_section(count=2, segments=()), "count"),
    ],
)
def test_heads_that_no_writer_makes(head, reason):
    with pytest.raises(CorruptError, match=reason):
        heads.decode(ADDRESS, heads.encode(head))
