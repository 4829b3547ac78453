"""Reads and writes of some of a conversation's messages, and what rides on their commits."""

import pytest

import s3store
from s3store import InvalidValueError, NewMessage, NotFoundError, StaleError
from tests.support.compaction import eager_compaction

IDS = [f"{letter}{n}" for n in range(10) for letter in "ab"]


@pytest.fixture
def chats():
    with eager_compaction(), s3store.open("memory://") as archive:
        for id in IDS:
            archive.conversations.append("c", id, id=id)
        yield archive.conversations
        assert archive.check(read_data=True).ok


def ids(messages):
    return [message.id for message in messages]


def test_a_prefix_narrows_any_window(chats):
    assert ids(chats.messages("c", prefix="b")) == IDS[1::2]
    assert ids(chats.messages("c", prefix="b", after="b1", first=2)) == ["b2", "b3"]
    assert ids(chats.messages("c", prefix="b", before="a5", last=2)) == ["b3", "b4"]
    assert chats.messages("c", prefix="b", last=0) == chats.messages("c", prefix="b", first=0) == []
    with pytest.raises(InvalidValueError, match="prefix"):
        chats.replace("c", [], prefix=None)


def test_replace_with_a_prefix_leaves_the_other_messages_as_they_are(chats):
    others = chats.messages("c", prefix="b")
    new = chats.replace("c", [NewMessage("new", id="a0")], prefix="a")
    assert chats.messages("c") == others + new


def test_rewind_after_a_message_takes_out_only_what_follows(chats):
    before = chats.messages("c")
    new = chats.rewind("c", ["other"], after="a3")
    assert (chats.messages("c"), chats.dropped("c")) == (before[:7] + new, before[7:])
    with pytest.raises(NotFoundError):
        chats.rewind("c", [], after="b9")


def test_a_fold_gets_each_new_id_once(chats):
    batch = [NewMessage(1, id=id) for id in ("a0", "x", "x", "y")]
    fold = {"added": lambda old, added: [*(old or []), added]}
    for turn in range(2):
        chats.extend("c", batch, metadata={"turn": turn}, fold=fold)
    assert chats.get("c").metadata == {"turn": 1, "added": [["x", "y"], []]}
    with pytest.raises(InvalidValueError, match="fold must be a mapping"):
        chats.extend("c", batch, fold=fold["added"])


def test_a_fork_gets_its_own_messages_and_metadata(chats):
    fork = chats.fork("c", "f", at="b0", messages=[NewMessage(1, id="x")], metadata={"n": 1})
    assert (ids(chats.messages("f")), fork.metadata, fork.version) == (
        ["a0", "b0", "x"],
        {"n": 1},
        1,
    )
    assert chats.get("c").metadata == {}


def test_a_delete_can_name_its_version(chats):
    with pytest.raises(StaleError):
        chats.delete("c", if_version=len(IDS) - 1)
    chats.delete("c", if_version=len(IDS))
    assert not chats.list()
