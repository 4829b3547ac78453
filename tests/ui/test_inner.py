import pytest

from s3store import Plan

inner = pytest.importorskip("s3store.ui.inner", exc_type=ImportError)


@pytest.mark.parametrize("page", ["runs", "plans", "threads", "conversations", "outputs", "stores"])
def test_an_empty_listing_leads_to_the_inner_scopes_that_are_not(site, page):
    assert "inside this one" not in site.get(page).text
    site.archive.scope("app", "idle").retention.set(runs="30d")
    ann = site.archive.scope("app", "ann")
    ann.runs.upsert("found")
    ann.plans.save(Plan(id="found"))
    ann.checkpoints.save("found", "k", {})
    ann.conversations.append("found", "hi")
    ann.outputs.save("found", "text")
    ann.stores.create("found")
    answer = site.get(page)
    assert "Scopes inside this one have" in answer.text and "idle" not in answer.text
    assert site.ask(answer.link("<bdi>app</bdi> / <bdi>ann")).link("found")


def test_a_wide_level_does_not_hide_the_one_below(site, monkeypatch):
    monkeypatch.setattr(inner, "MOST_SCOPES", 10)
    for tenant in range(15):
        site.archive.scope(tenant, "user").runs.upsert("r")
    text = site.get("runs").text
    assert "0 / user" in text and "Others may have runs too" in text
