import s3store


def test_a_dashboard_on_a_scope_sees_only_inside_it(serve, archive):
    archive.stores.create("outer")
    archive.scope("acme", "..").stores.create("inner")
    site = serve(archive.scope("acme"))
    assert "No stores here" in site.get("stores").text
    inside = site.ask(site.get("scopes").link(".."))
    stores = site.ask(inside.link("stores"))
    assert stores.link("inner") and not stores.link("outer")


def test_a_damaged_scope_does_not_hide_the_others(serve, tmp_path):
    for name in "sound", "broken":
        s3store.open(tmp_path).scope(name).stores.create("s")
    [head] = tmp_path.glob("*/broken/heads/stores/s")
    head.write_bytes(b"nothing")
    answer = serve(s3store.open(tmp_path)).get("scopes")
    assert answer.link("sound") and "1 damaged record" in answer.text
