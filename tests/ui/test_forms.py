import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import s3store
from s3store import NewMemory, Run, UnavailableError
from s3store.collections.stores import Stores
from tests.support.prose import prose

forms = pytest.importorskip("s3store.ui.forms", exc_type=ImportError)

# Each form's page, its button, what is typed into it, and what its success says.
EVERY = {
    "create-store": ("stores", {}, "Create store", {"name": "n"}, "Created the store n."),
    "delete-store": ("store", {"id": "s"}, "Delete for good", {}, "Deleted the store s."),
    "save-key": ("key", {"id": "s", "key": "k"}, "Save", {"value": "2"}, "Saved the key k."),
    "delete-key": ("key", {"id": "s", "key": "k"}, "Delete for good", {}, "Deleted the key k."),
    "hold": ("retention", {}, "Hold", {"kind": "store", "id": "s"}, "The store s is on hold."),
    "release": ("holds", {}, "Release for good", {}, "Released the hold on the store held."),
    "restore": ("trash", {}, "Restore it", {"new_id": "r2"}, "Restored the run r as r2."),
    "restore-all": ("trash", {}, "Restore them", {}, "Restored 1 item."),
}


@pytest.fixture
def site(site):
    archive = site.archive
    archive.stores.open("s")["k"] = archive.stores.open("held")["k"] = 1
    archive.retention.hold("store", "held")
    archive.runs.save(Run(id="r", state="COMPLETE"))
    archive.retention.set(runs=timedelta(microseconds=1))
    archive.gc()
    return site


@pytest.mark.parametrize("name", sorted(forms.FORMS))
def test_a_form_that_is_sent_twice_succeeds_twice_and_says_what_it_did(site, name):
    page, query, button, typed, said = EVERY[name]
    answer = site.arrive(site.get(page, **query))
    for _ in range(2):
        assert said in site.press(answer, button, **typed).text


@pytest.mark.parametrize("name", sorted(forms.FORMS))
def test_a_form_that_meets_an_outage_comes_back_as_typed_and_can_be_retried(site, name):
    page, query, button, typed, said = EVERY[name]
    answer = site.arrive(site.get(page, **query))

    def fail(*args, **options):
        raise UnavailableError("The server is down.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site.archive._engine.client, "_admit", fail)
        refused = site.press(answer, button, **typed)
    assert (refused.status, "The server is down." in refused.text) == (503, True)
    assert typed.items() <= refused.form(button)[1].items()
    assert said in site.press(refused, button).text


def test_a_repeat_waits_for_the_form_that_it_repeats(site, monkeypatch):
    calls, second = [], threading.Event()
    create, sent = Stores.create, forms.Filled.sent

    def arrives(visit):
        if calls:
            second.set()
        return sent(visit)

    def slowly(self, name):
        calls.append(name)
        made = create(self, name)
        calls.append(pool.submit(site.press, page, "Create store", name="n"))
        assert second.wait(60)
        return made

    monkeypatch.setattr(forms.Filled, "sent", arrives)
    monkeypatch.setattr(Stores, "create", slowly)
    page = site.get("stores")
    with ThreadPoolExecutor(1) as pool:
        assert "Created the store n." in site.press(page, "Create store", name="n").text
        assert "Created the store n." in calls[1].result().text
    assert len(calls) == 2


def test_the_same_values_are_no_repeat_from_another_load_or_later(site, monkeypatch):
    site.press(site.get("stores"), "Create store", name="n")
    assert site.press(site.get("stores"), "Create store", name="n").status == 409
    monkeypatch.setattr(forms, "REPEAT_SECONDS", -1)
    page = site.get("stores")
    assert [site.press(page, "Create store", name="m").status for _ in range(2)] == [200, 409]


@pytest.mark.parametrize("garbled", [{"within": "scope="}, {"among": "%ff"}])
def test_a_garbled_form_is_explained(site, garbled):
    assert site.press(site.get("retention"), "Hold", kind="store", id="s", **garbled).status == 400


def test_the_pages_about_one_record_take_four_trips(serve, wire, s3_options):
    archive, value = s3store.open(**s3_options), prose(3000)
    archive.stores.open("s").update({f"k{n}": f"{n}{value}" for n in range(100)})
    archive.retention.hold("store", "s")
    archive.stores.open("s").clear()
    archive.stores.open("s").update({f"k{n}": f"{value}{n}" for n in range(100)})
    archive.memories.open("m").write(NewMemory(("ann",), f"k{n}", value) for n in range(100))
    for page, query in [
        ("store", {"id": "s"}),
        ("key", {"id": "s", "key": "k1"}),
        ("kept", {"kind": "store", "id": "s"}),
        ("memory", {"id": "m.ann"}),
    ]:
        cold = serve(s3store.open(**wire.options))
        with wire.measure(quiet=0.1) as cost:
            assert cold.arrive(cold.get(page, **query)).status == 200
        assert cost.trips <= 4, (page, cost)
