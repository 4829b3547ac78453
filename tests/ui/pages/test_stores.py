import re
from concurrent.futures import ThreadPoolExecutor

import pytest

KEY = {"id": "s", "key": "k"}


@pytest.fixture
def store(site):
    store = site.archive.stores.open("s")
    store["k"] = 1
    return store


def opened(site):
    return site.arrive(site.get("key", **KEY))


def test_creating_an_existing_store_leaves_it_alone(site, store):
    refused = site.press(site.get("stores"), "Create store", name=" s ")
    assert (refused.status, refused.field("name")) == (409, " s ")
    assert "Created the store t." in site.press(refused, "Create store", name="t").text
    assert dict(store) == {"k": 1}


@pytest.mark.parametrize(
    "value",
    ["\ud83d \0 \r\n </textarea> &amp;", [float("inf"), 2**70, -0.0, 1.0], {"b": {}, "a": 0}],
)
def test_saving_an_untouched_form_changes_nothing(site, store, value):
    store["k"] = value
    page = opened(site)
    assert site.press(page, "Save").status == 200
    assert repr(store["k"]) == repr(value)


def test_a_stale_page_is_refused_and_keeps_what_was_typed(site, store):
    page = opened(site)
    store["k"] = True  # Equal to 1, and yet a change.
    refused = site.press(page, "Save", value="\n[2,  3]")
    assert (refused.status, refused.typed, repr(store["k"])) == (409, "\n[2,  3]", "True")
    assert "Stored now true" in refused.text
    assert "Saved the key k." in site.press(refused, "Save").text
    assert store["k"] == [2, 3]


def test_a_key_that_has_changed_can_be_deleted_again_and_not_written_back(site, store):
    page = opened(site)
    store["k"] = 7
    refused = site.press(page, "Delete for good")
    assert (refused.status, store["k"]) == (409, 7)
    assert "Stored now 7" in refused.text and ">Save<" not in refused.html
    assert "Deleted the key k." in site.press(refused, "Delete for good").text
    assert "k" not in store
    assert "The key k was gone already." in site.press(page, "Delete for good").text


@pytest.mark.parametrize(
    ("change", "left"), [(lambda s: s.update(k=9), 9), (lambda s: s.pop("k"), None)]
)
def test_a_page_that_is_loaded_again_still_knows_what_was_edited(site, store, change, left):
    address = site.get("key", **KEY).headers["location"]
    change(store)
    page = site.ask(address)
    assert "since you opened it" in page.text
    assert (site.press(page, "Save", value="2").status, store.get("k")) == (409, left)


def test_a_change_to_another_key_is_no_conflict(site, store):
    page = opened(site)
    store["other"] = 5
    assert site.press(page, "Save", value="2").status == 200
    assert dict(store) == {"k": 2, "other": 5}


def test_of_racing_edits_from_one_page_exactly_one_lands(site, store):
    page = opened(site)
    with ThreadPoolExecutor(8) as pool:
        answers = dict(
            pool.map(lambda n: (n, site.press(page, "Save", value=n).status), range(2, 10))
        )
    assert sorted(answers.values()) == [200] + [409] * 7
    assert answers[store["k"]] == 200


def test_a_new_key_does_not_replace_one_unseen(site, store):
    answer = site.press(site.get("key", id="s"), "Save", key="k", value="2")
    assert (answer.status, answer.field("key"), answer.typed, store["k"]) == (409, "k", "2", 1)
    store["twin"] = 1
    assert (site.press(answer, "Save", key="twin").status, store["twin"]) == (409, 1)
    assert (site.press(answer, "Save", key="free").status, store["free"]) == (200, 2)
    assert (site.press(answer, "Save").status, store["k"]) == (200, 2)


def test_an_edit_does_not_bring_a_deleted_store_back(site, store):
    page = opened(site)
    site.archive.stores.delete("s")
    answer = site.press(page, "Save", value="2")
    assert (answer.status, answer.typed) == (404, "2")
    assert not site.archive.stores.list().items


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("green", "double quotes"),
        ('{"a": 1,\n}', "not JSON"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ("[" * 300 + "]" * 300, "nested"),
        ("[" * 100_000, "nested"),
        ("9" * 5000, "digits"),
    ],
    ids=range(6),
)
def test_a_bad_value_is_explained_and_kept(site, store, typed, cause):
    answer = site.press(opened(site), "Save", value=typed)
    assert (answer.status, answer.typed, store["k"]) == (400, typed, 1)
    assert cause in answer.text


def test_a_huge_value_cannot_be_saved_cut_short(site, store):
    store["k"] = "x" * 10**6
    page = opened(site)
    assert "<textarea" not in page.html and len(page.body) < 200_000
    assert site.press(page, "Delete for good", form="save-key").status == 400
    assert len(store["k"]) == 10**6


def test_a_store_is_deleted_only_as_it_was_seen(site, store):
    stale = site.get("store", id="s")
    store["new"] = 2
    refused = site.press(stale, "Delete for good")
    assert (refused.status, len(store)) == (409, 2)
    assert "It has 2 keys" in refused.text
    assert "Deleted the store s." in site.press(refused, "Delete for good").text
    assert not site.archive.stores.list().items


def test_paging_keeps_the_prefix(site, store):
    store.update({f"{'ab'[n % 2]}{n}": None for n in range(240)})
    pages = site.walk(site.get("store", id="s", prefix="a"), "Next")
    keys = [key for page in pages for key in re.findall(r"(\w+) null", page.text)]
    assert keys == [f"a{n}" for n in range(0, 240, 2)]
