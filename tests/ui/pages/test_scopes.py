def test_a_dashboard_on_a_scope_sees_only_inside_it(serve, archive):
    archive.stores.create("outer")
    archive.scope("acme", "..").stores.create("inner")
    site = serve(archive.scope("acme"))
    assert "No stores here" in site.get("stores").text
    inside = site.ask(site.get("scopes").link(".."))
    stores = site.ask(inside.link("stores"))
    assert stores.link("inner") and not stores.link("outer")
