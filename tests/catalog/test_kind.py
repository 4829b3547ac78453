import s3store


def test_du_and_check_count_a_catalog_and_copy_leaves_it(world):
    world.say("c", "text")
    world.archive.index()
    stored = sum(map(len, world.objects("/catalogs/").values()))
    assert [u.bytes for u in world.archive.du() if u.collection == "catalogs"] == [stored]
    assert world.archive.check(read_data=True).counts == {"catalog": 1, "conversation": 1}

    backup = s3store.open("memory://")
    assert world.archive.copy(backup).counts == {"conversation": 1}
    assert "catalogs" not in [usage.collection for usage in backup.du()]
    backup.index()
    world.say("c", "more")
    assert world.archive.copy(backup).ok
    assert world.texts(archive=backup, fresh=True) == ["more", "text"]
