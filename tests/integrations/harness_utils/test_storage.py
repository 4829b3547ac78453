"""The backend, called directly. It needs no framework, so this also runs on Python 3.11."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import s3store
from s3store.integrations.harness_utils.storage import HarnessStorage


@pytest.fixture
def opened(options):
    """Each call stands for another process."""
    return lambda: HarnessStorage(s3store.open(**options))


def at(timestamp):
    return {"metadata": {"timestamp": timestamp}}


def test_what_is_absent(opened):
    storage = opened()
    storage.save_message("unsaved", "m", {})
    for load, *ids in [
        (storage.load_conversation, "c"),
        (storage.load_conversation, "unsaved"),
        (storage.load_message, "c", "m"),
        (storage.load_message, "unsaved", "other"),
        (storage.load_part, "m", "0000"),
        (storage.load_part, "other", "0000"),
        (storage.load_truncated_output, "o"),
        (storage.load_snapshot, "s"),
    ]:
        with pytest.raises(FileNotFoundError):
            load(*ids)
    assert storage.list_messages("c") == storage.list_parts("other") == []
    assert storage.load_project_memory("p") == {}
    assert storage


def test_every_record_is_there_for_another_process_until_it_is_deleted(opened):
    writer, reader = opened(), opened()
    value = {"project_id": None, "odd": [b"\xff", (1,), "\ud83d"]}
    writer.save_conversation("a/../b", value)
    writer.save_snapshot("s", value)
    writer.save_project_memory(None, value)
    writer.save_project_memory("None", {"other": 1})
    writer.save_truncated_output("output_a/b", "text\r\n")
    assert reader.load_conversation("a/../b") == reader.load_snapshot("s") == value
    assert reader.load_project_memory(None) == value
    assert reader.load_truncated_output("output_a/b") == "text\r\n"
    assert reader.archive.stores.list().items == []

    writer.delete_snapshot("s")
    writer.delete_project_memory(None)
    assert (writer.cleanup_old_outputs(1), writer.cleanup_old_outputs(0)) == (0, 1)
    assert [reader.load_project_memory(id) for id in (None, "None")] == [{}, {"other": 1}]
    with pytest.raises(FileNotFoundError):
        reader.load_snapshot("s")
    with pytest.raises(FileNotFoundError):
        reader.load_truncated_output("output_a/b")


def test_order_is_by_timestamp_then_first_save_and_else_by_id(opened):
    storage = opened()
    saves = [("z", at(5)), ("y", at(5)), ("x", at(4.5)), ("b", {}), ("a", {}), ("z", at(5))]
    for id, data in saves:
        storage.save_message("c", id, data)
    assert opened().list_messages("c") == ["a", "b", "x", "z", "y"]


def test_threads_that_use_one_message_id_keep_their_parts_apart(opened):
    storage, named = opened(), threading.Barrier(4)

    def add(conversation):
        storage.save_message(conversation, "msg_1", {})
        named.wait(60)
        storage.save_part("msg_1", "0000", {"of": conversation})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    reader = opened()
    for conversation in "abcd":
        reader.load_message(conversation, "msg_1")
        assert reader.load_part("msg_1", "0000") == {"of": conversation}


def test_part_calls_find_their_message_in_a_new_process(opened):
    storage = opened()
    storage.save_message("c", "m", {})
    storage.save_message("other", "n", {})
    opened().save_part("m", "0001", {"n": 1})
    storage.save_part("m", "0000", {"n": 0})
    storage.save_message("c", "m", {"saved": "again"})
    assert opened().list_parts("m") == ["0000", "0001"]
    assert opened().load_part("m", "0001") == {"n": 1}
    assert storage.archive.conversations.message("c", "m").parts == [{"n": 1}, {"n": 0}]


def test_parts_saved_before_their_message_join_it(opened):
    opened().save_part("m", "0000", {"n": 0})
    assert opened().load_part("m", "0000") == {"n": 0}
    storage = opened()
    storage.save_message("c", "m", {})
    storage.save_part("m", "0001", {"n": 1})
    reader = opened()
    assert reader.list_messages("c") == ["m"]
    assert [reader.load_part("m", id) for id in reader.list_parts("m")] == [{"n": 0}, {"n": 1}]


def test_a_part_does_not_outlive_its_deleted_conversation(opened):
    storage = opened()
    storage.save_message("c", "m", {})
    storage.archive.conversations.delete("c")
    with pytest.raises(FileNotFoundError):
        storage.save_part("m", "0000", {})
    assert opened().list_parts("m") == []


def test_a_listing_serves_each_load_once_and_never_hides_an_own_write(opened):
    reader, writer = opened(), opened()

    def write(storage, n):
        storage.save_message("c", "m", {"n": n})
        storage.save_part("m", "0000", {"n": n})

    def read():
        message = reader.load_message("c", "m")
        return [message, *(reader.load_part("m", id) for id in reader.list_parts("m"))]

    write(writer, 1)
    reader.list_messages("c")
    write(writer, 2)
    assert read() == [{"n": 1}] * 2
    assert reader.load_part("m", "0000") == {"n": 2}
    assert read() == [{"n": 2}] * 2
    reader.list_messages("c")
    write(reader, 3)
    assert read() == [{"n": 3}] * 2


def test_load_part_needs_no_request_after_list_parts(opened):
    storage = opened()
    storage.save_message("c", "m", {})
    storage.save_part("m", "0000", {"n": 0})
    storage.list_parts("m")
    before = storage.archive.stats()
    assert storage.load_part("m", "0000") == {"n": 0}
    assert storage.archive.stats() == before


@pytest.mark.parametrize("kind", ["conversation", "project_memory"])
def test_load_modify_save_undoes_nobody(opened, kind):
    def calls():
        storage = opened()
        return getattr(storage, f"load_{kind}"), getattr(storage, f"save_{kind}")

    (load, save), (other_load, other_save) = calls(), calls()
    save("id", {"old": 0, "metadata": {"tags": ["a"]}})
    mine, theirs = load("id"), other_load("id")
    theirs["metadata"]["tags"].append("b")
    del theirs["old"]
    other_save("id", theirs)
    mine["metadata"]["tags"].append("c")
    mine["new"] = 1
    save("id", mine)
    assert other_load("id") == {"metadata": {"tags": ["a", "b", "c"]}, "new": 1}
    del mine["new"]
    save("id", mine)
    assert other_load("id") == {"metadata": {"tags": ["a", "b", "c"]}}


@pytest.mark.parametrize("kind", ["conversation", "project_memory"])
def test_a_new_dict_is_stored_even_if_it_equals_what_was_last_loaded(memory, kind):
    mine, theirs = HarnessStorage(memory), HarnessStorage(memory)
    getattr(mine, f"save_{kind}")("id", {"tier": "gold"})
    getattr(mine, f"load_{kind}")("id")
    getattr(theirs, f"save_{kind}")("id", {"tier": "free", "seats": 2})
    getattr(mine, f"save_{kind}")("id", {"tier": "gold"})
    assert getattr(theirs, f"load_{kind}")("id") == {"tier": "gold", "seats": 2}


@pytest.mark.parametrize("kind", ["conversation", "project_memory"])
def test_an_edit_of_a_deep_copy_keeps_what_others_changed(memory, kind):
    mine, theirs = HarnessStorage(memory), HarnessStorage(memory)
    getattr(mine, f"save_{kind}")("id", {"tier": "gold", "notes": {}})
    edited = copy.deepcopy(getattr(mine, f"load_{kind}")("id"))
    getattr(theirs, f"save_{kind}")("id", {"tier": "free", "notes": {"theirs": 1}})
    for number in (1, 2):
        edited["notes"]["mine"] = number
        getattr(mine, f"save_{kind}")("id", edited)
    merged = {"tier": "free", "notes": {"theirs": 1, "mine": 2}}
    assert getattr(theirs, f"load_{kind}")("id") == merged


def test_two_values_that_are_assigned_to_one_key_are_never_mixed(memory):
    storages = [HarnessStorage(memory), HarnessStorage(memory)]
    loaded = [storage.load_project_memory("p") for storage in storages]
    for n, (storage, data) in enumerate(zip(storages, loaded, strict=True)):
        data.update({"plan": {f"step {n}": [n]}, f"own {n}": n})
        storage.save_project_memory("p", data)
    assert storage.load_project_memory("p") == {"plan": {"step 1": [1]}, "own 0": 0, "own 1": 1}


def test_an_edit_of_a_conversation_that_was_deleted_meanwhile_is_stored_whole(memory):
    storage = HarnessStorage(memory)
    storage.save_conversation("c", {"id": "c", "updated": 1})
    data = storage.load_conversation("c")
    memory.conversations.delete("c")
    data["updated"] = 2
    storage.save_conversation("c", data)
    assert storage.load_conversation("c") == {"id": "c", "updated": 2}


@pytest.mark.parametrize("damaged", ["conversations/torn", "reserved/*"])
def test_a_damaged_record_hides_no_other(tmp_path, damaged, caplog):
    storage = HarnessStorage(tmp_path)
    storage.save_part("never saved", "0000", {})
    for id in ("sound", "torn"):
        storage.save_message(id, f"of {id}", {})
        storage.save_part(f"of {id}", "0000", {"in": id})
    [head] = tmp_path.glob(f"heads/{damaged}")
    head.write_bytes(b"")
    assert HarnessStorage(tmp_path).load_part("of sound", "0000") == {"in": "sound"}
    assert HarnessStorage(tmp_path).list_messages("sound") == ["of sound"]
    if damaged == "reserved/*":
        assert "is damaged" in caplog.text
    else:
        with pytest.raises(s3store.CorruptError):
            HarnessStorage(tmp_path).list_messages("torn")


def test_a_save_without_a_load_replaces(opened):
    opened().save_conversation("c", {"a": 1})
    opened().save_conversation("c", {"b": 2})
    assert opened().load_conversation("c") == {"b": 2}


def test_it_takes_a_url_and_pickles(tmp_path):
    HarnessStorage(tmp_path).save_conversation("c", {"id": "c"})
    copy = pickle.loads(pickle.dumps(HarnessStorage(str(tmp_path))))
    assert copy.load_conversation("c") == {"id": "c"}
