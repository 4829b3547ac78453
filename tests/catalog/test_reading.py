import pytest

from s3store import Run, ToolCall
from s3store.errors import AccessDeniedError, CorruptError


def test_without_a_catalog_every_record_is_read(world):
    world.say("c", "text", scope=["a"])
    reader = world.open(read_only=True)
    assert world.rows("messages", "scope", "text", archive=reader) == [(["a"], "text")]
    assert not world.catalog().exists and world.catalog(fresh=False).fresh


def test_a_fresh_read_has_the_changes_since_the_pass(world):
    [edited] = world.say("edited", "before")
    for id in "deleted", "grown", "same":
        world.say(id, id)
    world.archive.index()
    world.archive.conversations.append("edited", "after", id=edited.id)
    world.archive.conversations.delete("deleted")
    world.say("grown", "more")
    world.say("new", "new")
    assert world.texts() == ["before", "deleted", "grown", "same"]
    assert world.texts(fresh=True) == ["after", "grown", "more", "new", "same"]
    assert {record.address.slug for record in world.catalog().changed} == {"edited", "grown", "new"}


@pytest.mark.parametrize("fresh", [False, True])
def test_a_catalog_serves_the_scopes_inside_it_and_only_their_rows(world, fresh):
    for scope in (), ("a",), ("a", "Deep One"), ("a-b",), ("b",):
        world.say("c", "/".join(scope), scope=scope)
    world.archive.index()
    assert world.catalog("a", "Deep One").as_of == world.catalog().as_of
    assert world.texts(scope=["a"], fresh=fresh) == ["a", "a/Deep One"]
    assert world.rows("messages", "scope", scope=["a", "Deep One"]) == [["a", "Deep One"]]
    assert world.texts(scope=["a", "none"], fresh=fresh) == world.texts(scope=["zz"]) == []


def test_the_latest_of_several_catalogs_is_used(world):
    world.say("c", "one", scope=["a"])
    for texts, scope in (["one"], ["a"]), (["one", "two"], []), (["one", "two", "two"], ["a"]):
        world.archive.scope(*scope).index()
        assert world.texts(scope=["a"]) == texts
        world.say("c", "two", scope=["a"])


def test_a_tenant_who_may_not_read_the_enclosing_catalog_does_without(world):
    def tenant(method, key):
        if not key.startswith("scopes/a/"):
            raise AccessDeniedError("No.")

    world.say("c", "text", scope=["a"])
    world.archive.index()
    assert world.texts(scope=["a"], archive=world.open(tenant)) == ["text"]


def test_only_the_columns_that_are_used_are_fetched(world, noise):
    calls = [ToolCall(tool_name=f"t{n % 2}", output=noise(2000)) for n in range(200)]
    world.archive.runs.save(Run(id="r"), tool_calls=calls)
    size = world.archive.index().bytes
    cold = world.open()
    assert len(world.rows("tool_calls", "tool_name", "error", archive=cold)) == 200
    assert cold.stats().requests == 3 and cold.stats().bytes_received < size / 20
    assert sum(piece.num_rows for piece in world.catalog().table("tool_calls", [])) == 200


def test_a_reader_whose_part_is_merged_away_starts_again(world, caplog):
    def merge():
        for n in range(3):
            world.say(f"d{n}", "later")
            world.archive.index()
        assert len(world.objects("/part~")) == 1

    world.say("c", "first")
    world.archive.index()
    assert world.texts(archive=world.racing("read", "/part~", merge)) == ["first", *["later"] * 3]
    assert not caplog.text


def test_no_flipped_bit_changes_an_answer(world, caplog):
    world.say("c", "the right answer")
    world.archive.index()
    [(key, body)], [part] = world.objects("/part~").items(), world.parts()
    for at in range(part.tables["messages"].start, part.tables["messages"].stop, 53):
        world.bucket.put(key, body[:at] + bytes([body[at] ^ 4]) + body[at + 1 :])
        assert world.rows("messages", "text", "role") == [("the right answer", "user")]
    assert "s3store index --rebuild" in caplog.text


def test_a_damaged_record_is_not_passed_over_in_silence(world):
    world.say("c", "text")
    world.archive.index()
    world.damage("heads/conversations/c")
    with pytest.raises(CorruptError, match="heads/conversations/c"):
        world.texts(fresh=True)
