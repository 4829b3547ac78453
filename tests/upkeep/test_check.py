import pytest

import s3store

OBJECTS = ["/messages~", "/artifact.", "/output.", "marks/runs/created"]


def faults(archive, **options):
    return {failure.key for failure in archive.check(**options).failures}


def test_a_sound_archive_passes_without_a_write(archive, options, fill):
    fill(archive.scope("Ann")).plans.delete("p")
    report = s3store.open(**options, read_only=True).check(read_data=True)
    assert report.failures == []
    kinds = ["conversation", "output", "reserved", "run", "store", "thread"]
    assert report.counts == dict.fromkeys(kinds, 1)


@pytest.mark.parametrize("part", OBJECTS)
def test_a_missing_object_is_found_whatever_is_cached(world, fill, part):
    fill(world.archive)
    key = next(iter(world.objects(part)))
    world.bucket.delete([key])
    assert faults(world.archive) == {key}


@pytest.mark.parametrize("part", [*OBJECTS[:3], "outputs/", "heads/runs"])
def test_a_short_object_is_found_without_reading_data(world, fill, part):
    fill(world.archive)
    key, body = next(iter(world.objects(part).items()))
    world.bucket.put(key, body[: len(body) // 2])
    assert faults(world.archive) == {key}


def test_read_data_finds_every_flipped_bit_and_goes_on(world, fill, noise):
    ann = fill(world.archive.scope("Ann"))
    ann.artifacts.put("Chat 2", "a", b"x")
    ann.outputs.save("o", noise(400_000))
    ann.gc()
    keys = {*world.objects("objects/"), *world.objects("outputs/")}
    for key in keys:
        body = bytearray(world.objects(key)[key])
        body[len(body) // 2] ^= 1
        world.bucket.put(key, bytes(body))
    report = world.archive.check(read_data=True)
    assert {failure.key for failure in report.failures} == keys
    assert {(f.scope, f.id) for f in report.failures} == {
        (("Ann",), id) for id in ("c", "Chat 2", "o")
    }


@pytest.mark.parametrize("moment", ["heads/conversations", "/artifact."])
def test_a_writer_beside_it_is_not_damage(world, moment):
    world.archive.artifacts.put("c", "a", b"old")

    def write():
        world.archive.artifacts.put("c", "a", b"newer")
        world.archive.close()

    job = world.racing("get" if "heads" in moment else "read", moment, write)
    assert faults(job, read_data=True) == set()
    assert world.archive.artifacts.get("c", "a").data == b"newer"
