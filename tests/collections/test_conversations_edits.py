"""The edits that frameworks need beyond appending: `set_data`, `rewind`, `dropped`, `locate`."""

import pytest

import s3store
from s3store import NewMessage


def contents(messages):
    return [(message.id, message.data, message.parts) for message in messages]


def test_set_data_adds_a_message_or_keeps_its_parts_and_place(archive):
    chats = archive.conversations
    first = chats.append("c", "old", {"0000": b"\xff"}, id="m1")
    chats.set_data("c", "m2", "new")
    changed = chats.set_data("c", "m1", {"n": (1, 2)})
    assert contents(chats.messages("c")) == [("m1", {"n": (1, 2)}, [b"\xff"]), ("m2", "new", [])]
    assert (changed.part_ids, changed.created_at) == (["0000"], first.created_at)
    with pytest.raises(s3store.ConflictError):
        chats.set_data("c", "m1", "stale", if_version=first.conversation_version)


def test_set_data_keeps_a_part_that_another_client_added(options):
    mine, theirs = (s3store.open(**options).conversations for _ in range(2))
    mine.set_data("c", "m", 1)
    theirs.set_part("c", "m", "p", "theirs")
    assert mine.set_data("c", "m", 2).parts == ["theirs"]


def test_rewind_keeps_one_copy_of_each_message_that_it_drops(archive):
    chats = archive.conversations
    kept = NewMessage("kept", ["a"], "m:1")
    chats.extend("c", [kept, NewMessage("later", ["b"], "m2")])
    assert chats.dropped("c") == []
    for turn in range(3):
        chats.rewind("c", [kept], metadata={"turn": turn})
    assert contents(chats.messages("c")) == [("m:1", "kept", ["a"])]
    assert contents(chats.dropped("c")) == [("m2", "later", ["b"]), ("m:1", "kept", ["a"])]
    assert (chats.get("c").message_count, chats.get("c").metadata) == (1, {"turn": 2})


def test_a_refused_rewind_drops_nothing_and_a_delete_takes_the_dropped_too(archive):
    chats = archive.conversations
    chats.append("c", "secret")
    with pytest.raises(s3store.ConflictError):
        chats.rewind("c", [], if_version=7)
    assert (len(chats.messages("c")), chats.dropped("c")) == (1, [])
    chats.rewind("c", [])
    chats.delete("c")
    with pytest.raises(s3store.NotFoundError):
        chats.dropped("c")
    chats.create("c")
    assert chats.dropped("c") == []


def test_locate_gives_the_last_written_conversation_with_the_message(archive):
    chats = archive.conversations
    for conversation, message in [("a", "shared"), ("a", "own"), ("b", "shared"), ("c", "x")]:
        chats.append(conversation, {}, id=message)
    assert [chats.locate(id) for id in ("own", "shared", "absent")] == ["a", "b", None]


def test_if_new_refuses_a_known_id_and_writes_nothing(archive):
    chats, first = archive.conversations, s3store.NewMessage("one", id="m1")
    chats.extend("c1", [first], if_new=True)
    with pytest.raises(s3store.ConflictError, match="has a message 'm1'"):
        chats.extend("c1", ["two", first], metadata={"k": 1}, if_new=True)
    conversation, messages = chats.read("c1")
    assert (conversation.metadata, [message.data for message in messages]) == ({}, ["one"])


def test_a_conversations_store_is_forked_and_deleted_with_it(archive):
    chats = archive.conversations
    chats.store("c1")["draft"] = {"to": "ann"}
    assert (chats.get("c1").version, [*archive.stores.list()]) == (0, [])
    chats.fork("c1", "c2")
    chats.delete("c1")
    assert (dict(chats.store("c1")), dict(chats.store("c2"))) == ({}, {"draft": {"to": "ann"}})


def test_a_checked_pop_judges_the_stored_message_and_not_a_cached_one(options):
    chats, other = (s3store.open(**options).conversations for _ in range(2))

    def only_drafts(message):
        if message.data != "draft":
            raise KeyError(message.data)

    chats.append("c", "draft")
    other.append("c", "final")
    with pytest.raises(KeyError, match="final"):
        chats.pop("c", check=only_drafts)
    assert other.pop("c").data == "final"
    assert chats.pop("c", check=only_drafts).data == "draft"


def test_a_fork_has_the_text_that_its_store_was_given(archive):
    archive.conversations.store("c").set_json("price", "[ 1.10 ]")
    archive.conversations.fork("c", "fork")
    assert archive.conversations.store("fork").get_text("price") == "[ 1.10 ]"
