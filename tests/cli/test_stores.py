import pytest


@pytest.mark.parametrize(
    "typed, value",
    [
        (["green"], "green"),
        (["-5"], -5),
        (["007"], "007"),
        (["NaN"], "NaN"),
        (["null"], None),
        ([""], ""),
        ([str(2**70)], 2**70),
        (['{"a": [1.5, true]}'], {"a": [1.5, True]}),
        (['"5"'], "5"),
        (["5", "--string"], "5"),
        (["5", "--String"], "5"),
        (["[draft", "--string"], "[draft"),
        (["--Flag", "--string"], "--Flag"),
        (["-Xy"], "-Xy"),
        (["-hello"], "-hello"),
        (["1.5"], 1.5),
        (["1.10"], 1.1),
        (["1e3"], 1000.0),
        (["-"], [1, 2]),
        (["-", "--string"], "\ufeff[1,\r\n2]\n"),
    ],
)
def test_set_and_get(cli, folder, typed, value):
    assert cli("stores", "set", "s", "k", *typed, stdin=b"\xef\xbb\xbf[1,\r\n2]\n").status == 0
    assert folder.stores.open("s")["k"] == value
    assert cli("stores", "get", "s", "k", "--json").json == value
    given = "\ufeff[1,\r\n2]\n" if typed[0] == "-" else typed[0]
    assert cli("stores", "get", "s", "k").out == given


@pytest.mark.parametrize(
    "typed", ["{'a': 1}", "[1,", '{"a": 1, "a": 2}', "[1e999]", "--jsno", "-", "\udcff"]
)
def test_a_value_that_would_not_be_what_was_meant_is_refused(cli, folder, typed):
    assert cli("stores", "set", "s", "k", typed, stdin=b"\xff").status == 2
    assert not folder.stores.list()


def test_stdin_that_only_begins_as_json_does_is_a_string_and_is_pointed_out(cli, folder):
    assert "as a string" in cli("stores", "set", "s", "k", "-", stdin=b"[INFO] Up\n").err
    assert dict(folder.stores.open("s")) == {"k": "[INFO] Up\n"}


@pytest.mark.parametrize(
    "change",
    [
        lambda store: store.update(k=[2]),
        lambda store: (store.pop("k"), store.setdefault("k", [2])),
        lambda store: (store.clear(), store.setdefault("k", [2])),
        lambda store: store.transact(lambda store: store.update(k=[2])),
        lambda store: store.set_json("k", "[2]"),
    ],
)
def test_the_text_of_a_value_goes_with_it(cli, folder, change):
    cli("stores", "set", "s", "k", "[ 1 ]")
    change(folder.stores.open("s"))
    assert cli("stores", "get", "s", "k").out == "[2]"


def test_show_keeps_insertion_order(cli, folder):
    folder.stores.open("s").update({"b/2": "2", "a": 1, "b/1": {"x": None}})
    assert cli("stores", "show", "s").out == 'KEY  VALUE\nb/2  "2"\na    1\nb/1  {"x": null}\n'
    assert [*cli("stores", "show", "s", "--prefix", "b/", "--json").json] == ["b/2", "b/1"]
    assert cli("stores", "get", "s", "b/2").out == "2"


def test_rm_keys(cli, folder):
    (store := folder.stores.open("s")).update(a=1, b=2)
    assert cli("stores", "rm", "s", "absent", "a").status == 1
    assert dict(store) == {"b": 2}
    assert cli("stores", "get", "s", "a") == (1, b"", "Error: The store 's' has no key 'a'.\n")
