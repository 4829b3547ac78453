import re
from concurrent.futures import ThreadPoolExecutor

import pytest

KEY = {"id": "s", "key": "k"}


@pytest.fixture
def store(site):
    store = site.archive.stores.open("s")
    store["k"] = 1
    return store


def send(site, page, value, action="save"):
    form = {"seen": page.field("seen"), "value": value, "action": action}
    return site.post("key", form, **KEY)


def test_creating_an_existing_store_leaves_it_alone(site, store):
    assert site.post("stores", {"name": " s "}).status == 409
    assert dict(store) == {"k": 1}


@pytest.mark.parametrize(
    "value",
    ["\ud83d \0 \r\n </textarea> &amp;", [float("inf"), 2**70, -0.0, 1.0], {"b": {}, "a": 0}],
)
def test_saving_an_untouched_form_changes_nothing(site, store, value):
    store["k"] = value
    page = site.get("key", **KEY)
    assert send(site, page, page.typed).status == 303
    assert repr(store["k"]) == repr(value)


@pytest.mark.parametrize("action", ["save", "delete"])
def test_a_stale_page_is_refused_and_keeps_what_was_typed(site, store, action):
    page = site.get("key", **KEY)
    store["k"] = True  # Equal to 1, and yet a change.
    refused = send(site, page, "\n[2,  3]", action)
    assert (refused.status, refused.typed, store["k"]) == (409, "\n[2,  3]", True)
    assert "Stored now true" in refused.text
    assert send(site, refused, refused.typed, action).status == 303
    assert store.get("k") == {"save": [2, 3], "delete": None}[action]


def test_a_change_to_another_key_is_no_conflict(site, store):
    page = site.get("key", **KEY)
    store["other"] = 5
    assert send(site, page, "2").status == 303
    assert dict(store) == {"k": 2, "other": 5}


def test_of_racing_edits_from_one_page_exactly_one_lands(site, store):
    page = site.get("key", **KEY)
    with ThreadPoolExecutor(8) as pool:
        answers = dict(pool.map(lambda n: (n, send(site, page, n).status), range(2, 10)))
    assert sorted(answers.values()) == [303] + [409] * 7
    assert answers[store["k"]] == 303


def test_a_new_key_does_not_replace_one_unseen(site, store):
    form = {"seen": site.get("key", id="s").field("seen"), "key": "k", "value": "2"}
    answer = site.post("key", form, id="s")
    assert (answer.status, answer.field("key"), answer.typed, store["k"]) == (409, "k", "2", 1)


def test_an_edit_does_not_bring_a_deleted_store_back(site, store):
    page = site.get("key", **KEY)
    site.archive.stores.delete("s")
    answer = send(site, page, "2")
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
    answer = send(site, site.get("key", **KEY), typed)
    assert (answer.status, answer.typed, store["k"]) == (400, typed, 1)
    assert cause in answer.text


def test_a_huge_value_cannot_be_saved_cut_short(site, store):
    store["k"] = "x" * 10**6
    page = site.get("key", **KEY)
    assert "<textarea" not in page.html and len(page.body) < 200_000
    assert site.post("key", {"seen": page.field("seen")}, **KEY).status == 400
    assert len(store["k"]) == 10**6


def test_a_store_is_deleted_only_as_it_was_seen(site, store):
    stale = site.get("store", id="s")
    store["new"] = 2
    assert site.post("store", {"seen": stale.field("seen")}, id="s").status == 409
    assert len(store) == 2
    fresh = site.get("store", id="s")
    assert site.post("store", {"seen": fresh.field("seen")}, id="s").status == 303
    assert not site.archive.stores.list().items


def test_paging_keeps_the_prefix(site, store):
    store.update({f"{'ab'[n % 2]}{n}": None for n in range(240)})
    pages = site.walk(site.get("store", id="s", prefix="a"), "Next")
    keys = [key for page in pages for key in re.findall(r"(\w+) null", page.text)]
    assert keys == [f"a{n}" for n in range(0, 240, 2)]
