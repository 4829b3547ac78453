from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store import (
    ConflictError,
    CorruptError,
    InvalidValueError,
    NewMessage,
    NotFoundError,
    TooLargeError,
)
from tests.support.prose import prose
from tests.support.stored import keys, lose, zero


def data(messages):
    return [message.data for message in messages]


def test_append_and_resume(archive, options):
    chats = archive.conversations
    first = chats.append("c", {"role": "user"}, parts=[{"text": "hi"}])
    rest = chats.extend("c", [2, NewMessage(data=3, parts=[b"x"], id=9)], metadata={"t": "Q3"})
    conversation, messages = s3store.open(**options).conversations.read("c")
    assert messages == [first, *rest]
    assert (first.parts, rest[1].id, rest[1].parts) == ([{"text": "hi"}], "9", [b"x"])
    assert (conversation.id, conversation.metadata) == ("c", {"t": "Q3"})
    assert (conversation.message_count, conversation.version) == (3, 2)
    assert conversation.created_at <= first.created_at <= conversation.updated_at


def test_what_is_absent_is_not_found(archive):
    chats = archive.conversations
    chats.append("c", 1)
    for call in chats.get, chats.messages, chats.pop, chats.delete:
        with pytest.raises(NotFoundError):
            call("other")
    with pytest.raises(NotFoundError):
        chats.update("other", {})
    with pytest.raises(NotFoundError):
        chats.message("c", "m")
    with pytest.raises(NotFoundError):
        chats.messages("c", before="m")


def test_edits_reach_sealed_messages(archive, options):
    chats = archive.conversations
    chats.extend("c", [NewMessage(prose(n), [n], f"m{n}") for n in range(700)])
    original = chats.message("c", "m3")
    cold = s3store.open(**options).conversations
    assert cold.append("c", "again", id="m3").created_at == original.created_at
    cold.set_part("c", "m4", 0, "changed")
    cold.set_part("c", "m4", "extra", "added")
    assert cold.pop("c").id == "m699"
    messages = chats.messages("c")
    assert [m.id for m in messages] == [f"m{n}" for n in range(699)]
    assert messages[3].data == "again"
    assert (messages[4].part_ids, messages[4].parts) == (["0", "extra"], ["changed", "added"])
    assert chats.messages("c", last=20) == messages[-20:]
    assert chats.messages("c", last=5, before="m6") == messages[1:6]
    assert chats.messages("c", first=3, after="m2") == messages[3:6]
    assert chats.messages("c", after="m10", before="m13") == messages[11:13]
    assert chats.messages("c", last=0) == []
    assert chats.messages("c", last=1000) == messages


def test_versions_lock_and_only_grow(archive):
    chats = archive.conversations
    version = chats.create("c", metadata={"a": 1, "b": 1}).version
    with pytest.raises(ConflictError):
        chats.create("c")
    archive.artifacts.put("c", "n", "x")
    archive.outputs.save("o", "x", conversation_id="c")
    message = chats.append("c", 1, if_version=version)
    with pytest.raises(ConflictError):
        chats.append("c", 2, if_version=version)
    updated = chats.update("c", {"b": 2}, if_version=message.conversation_version)
    assert updated.metadata == {"a": 1, "b": 2}
    last = chats.pop("c").conversation_version
    assert (chats.pop("c"), chats.get("c").version) == (None, last)
    chats.delete("c")
    assert chats.create("c").version > last


def test_a_stale_cache_refuses_nothing(archive, options):
    archive.conversations.append("c", 1)
    version = s3store.open(**options).conversations.append("c", 2).conversation_version
    archive.conversations.append("c", 3, if_version=version)
    assert data(archive.conversations.messages("c")) == [1, 2, 3]


def test_replace_keeps_artifacts_and_delete_takes_all(archive):
    chats = archive.conversations
    chats.extend("c1", [prose(n) for n in range(300)])
    chats.append("c10", "neighbour")
    archive.artifacts.put("c1", "n", "x")
    archive.outputs.save("o", "x", conversation_id="c1")
    chats.replace("c1", ["summary"])
    assert data(chats.messages("c1")) == ["summary"]
    assert len(keys(archive, "objects/")) == 2
    chats.delete("c1")
    assert keys(archive, "objects/") == archive.artifacts.list("c1") == []
    assert [c.id for c in chats.list()] == ["c10"]


def test_a_fork_is_independent(archive):
    chats = archive.conversations
    messages = chats.extend("c", [1, 2], metadata={"t": 1})
    archive.artifacts.put("c", "n", "old")
    archive.artifacts.put("c", "n", "new", "text/plain", keep_previous=True)
    chats.append("c", 3)
    archive.outputs.save("o", "text", conversation_id="c")
    gone = archive.artifacts.put("f", "n", "gone")
    with pytest.raises(ConflictError):
        chats.fork("c", "f")
    chats.delete("f")
    assert chats.fork("c", "f", at=messages[1].id).metadata == {"t": 1}
    chats.delete("c")
    archive.close()
    assert data(chats.messages("f")) == [1, 2]
    old, new = archive.artifacts.versions("f", "n")
    assert gone.version < old.version < new.version
    assert archive.artifacts.get("f", "n", version=old.version).data == b"old"
    assert archive.outputs.get("o", conversation_id="f") == "text"


def test_listing_is_by_the_last_user_write(archive):
    chats = archive.conversations
    for id in "abcde":
        chats.append(id, 1)
    chats.append("b", 2)
    with chats.lease("a"), chats.lease("never written"):
        pass
    pages = [chats.list(limit=2)]
    while pages[-1].cursor:
        pages.append(chats.list(limit=2, cursor=pages[-1].cursor))
    assert [[c.id for c in page] for page in pages] == [["b", "e"], ["d", "c"], ["a"]]
    assert [c.id for c in chats.iter()] == [*"bedca"]


def test_one_damaged_record_hides_no_other(archive, options):
    for id in "abc":
        archive.conversations.append(id, id)
    zero(archive, "heads/conversations/b")
    chats = s3store.open(**options).conversations
    page = chats.list()
    assert [c.id for c in page] == ["c", "a"]
    assert [damage.key for damage in page.damaged] == ["heads/conversations/b"]
    seen = []
    with pytest.raises(CorruptError):
        seen.extend(c.id for c in chats.iter())
    assert seen == ["c", "a"]
    with pytest.raises(CorruptError):
        chats.append("b", "must not start afresh")


@pytest.mark.parametrize("harm", [zero, lose])
def test_a_damaged_segment_is_no_shorter_conversation(archive, options, harm):
    archive.conversations.extend("c", [prose(n) for n in range(200)])
    harm(archive, keys(archive, "objects/")[0])
    chats = s3store.open(**options).conversations
    with pytest.raises(CorruptError):
        chats.messages("c")
    chats.delete("c")
    assert chats.list().items == []


def test_threads_all_land_in_their_own_order(archive):
    def write(writer):
        for n in range(10):
            archive.conversations.append("c", [writer, n])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8)))
    stored = data(archive.conversations.messages("c"))
    assert sorted(stored, key=lambda pair: pair[0]) == [[w, n] for w in range(8) for n in range(10)]


def test_nothing_is_shared_with_the_cache():
    chats, given = s3store.open("memory://").conversations, {"list": [1]}
    chats.append("c", given).data["list"].append(2)
    given["list"].append(3)
    chats.messages("c")[0].data["list"].append(4)
    assert data(chats.messages("c")) == [{"list": [1]}]


def test_one_bad_message_refuses_the_batch_before_any_request():
    archive = s3store.open("memory://", record_max_bytes="1 MB")
    with pytest.raises(InvalidValueError, match=r"parts\[0\]\['x'\]"):
        archive.conversations.extend("c", [1, NewMessage(2, [{"x": object()}])])
    with pytest.raises(TooLargeError):
        archive.conversations.append("c", "x" * 10**6)
    with pytest.raises(InvalidValueError):
        archive.conversations.extend("c", {"role": "user"})
    assert archive.stats().requests == 0


def test_a_large_message_and_a_cache_that_holds_nothing(options):
    chats = s3store.open(**options, cache_bytes=1).conversations
    texts = [prose(0, 9 * 2**20), "small", prose(1, 200_000)]
    for text in texts:
        chats.append("c", text)
    assert data(chats.messages("c")) == texts
