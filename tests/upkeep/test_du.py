from s3store import names


def test_every_byte_is_counted_under_its_scope_and_collection(world, fill):
    fill(world.archive)
    world.archive.plans.delete("p")
    world.archive.gc()
    for text in ("one", "two"):
        world.archive.scope("Acme", "ann@example.com").outputs.save("o", text)
    usage = world.open().du()
    assert {(u.scope, u.collection): (u.records, u.objects) for u in usage} == {
        ((), "checkpoints"): (1, 1),
        ((), "conversations"): (1, 5),
        ((), "outputs"): (1, 1),
        ((), "plans"): (0, 1),
        ((), "reserved"): (1, 1),
        ((), "retention"): (0, 1),
        ((), "runs"): (1, 5),
        ((), "stores"): (1, 1),
        (("Acme", "ann@example.com"), "outputs"): (1, 2),
    }
    stored = [body for key, body in world.objects().items() if key != names.ROOT_KEY]
    assert sum(u.bytes for u in usage) == sum(map(len, stored))
    assert world.archive.scope("Acme").du() == usage[-1:]
