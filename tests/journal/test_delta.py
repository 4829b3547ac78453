import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store.codec import MAX_DEPTH, dump_tree, load_tree, pack, unpack
from s3store.journal.delta import MisfitError, apply, diff
from tests.strategies import exact, lookalikes, nested, values

# Few distinct parts, so that two trees have much in common.
trees = st.recursive(
    lookalikes | st.sampled_from(["x" * 70, "x" * 71, "y" * 90, "+", "=", "end"]),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from("abcd"), inner),
    max_leaves=20,
)
BALLAST = "b" * 5000  # Makes a patch cheaper than a full copy.
MESSAGES = [{"n": n, "text": f"message {n} " * 20} for n in range(600)]
REPEATS = random.Random(1).choices(["ping " * 20, "pong " * 20], k=600)


def check_chain(states):
    patches = [load_tree(dump_tree(diff(a, b))) for a, b in pairwise(states)]
    before = dump_tree([states, patches])
    for n, state in enumerate(states):
        assert dump_tree(apply(states[0], patches[:n])) == dump_tree(state)
    for patch, state in zip(patches, states[1:], strict=True):
        assert len(dump_tree(patch)) <= max(64, len(dump_tree(state)) + 6)
    assert dump_tree([states, patches]) == before
    return patches


@given(st.lists(values, min_size=2, max_size=4))
def test_any_value_comes_back_through_a_chain(chain):
    states = [pack((BALLAST, value)) for value in chain]
    assert exact(unpack(apply(states[0], check_chain(states)))) == exact((BALLAST, chain[-1]))


@given(st.lists(trees, min_size=2, max_size=5))
def test_similar_trees_come_back(chain):
    check_chain(chain)
    check_chain([{"ballast": BALLAST, "tree": tree} for tree in chain])


def mutate(rng, tree):
    def fresh():
        return rng.choice([1, 1.0, True, "x" * 50, f"{rng.random()}" * 3, [0, 0], {"a": "y" * 40}])

    if type(tree) is str:
        return tree + "more"
    if type(tree) not in (list, dict):
        return fresh()
    pairs = list(tree.items() if type(tree) is dict else enumerate(tree))
    for _ in range(rng.randint(1, 4)):
        at, move = rng.randint(0, len(pairs)), rng.randrange(5)
        if move < 2 or at == len(pairs):
            pairs.insert(at, (rng.choice("abcdefgh"), fresh()))
        elif move == 2:
            del pairs[at]
        elif move == 3:
            pairs.insert(rng.randrange(len(pairs)), pairs.pop(at))
        else:
            pairs[at] = pairs[at][0], mutate(rng, pairs[at][1])
    return dict(pairs) if type(tree) is dict else [item for _, item in pairs]


@pytest.mark.parametrize("seed", range(20))
def test_long_chains_of_random_edits(seed):
    rng = random.Random(seed)
    states = [[MESSAGES[:8], REPEATS[:20], {"a": MESSAGES[:5], "b": BALLAST}]]
    for _ in range(40):
        states.append([mutate(rng, part) for part in states[-1]])
    check_chain(states)


@pytest.mark.parametrize(
    ("old", "new"), [(1, 1.0), (1, True), (0.0, -0.0), ({"a": 1, "b": 2}, {"b": 2, "a": 1})]
)
def test_what_equality_cannot_see(old, new):
    check_chain([[old], [new], [old, 0], {"k": old}, {"k": new}])
    assert diff([old], load_tree(dump_tree([old]))) == []


def edited(items, *places):
    return ["edited" if n in places else item for n, item in enumerate(items)]


@pytest.mark.parametrize("items", [MESSAGES, REPEATS], ids=["unique", "repeated"])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:501],
        lambda x: x[:400],
        lambda x: x[100:500],
        lambda x: x[2:502],
        lambda x: x[:1] + x[3:502],
        lambda x: edited(x[:500], 3, 250, 490),
        lambda x: edited(x[1:501], 498),
        lambda x: [*x[:250], "inserted", *x[250:500]],
    ],
    ids=["append", "drop last", "drop first", "slide", "pinned", "edit", "slide, edit", "insert"],
)
def test_the_usual_changes_to_a_list_are_small(items, change):
    (patch,) = check_chain([pack({1: tuple(items[:500])}), pack({1: tuple(change(items))})])
    assert len(dump_tree(patch)) < 700


def test_the_stored_form_is_fixed():
    old = {"gone": 1, "log": [BALLAST, {"text": BALLAST}], "n": 1}
    new = {"n": 1, "log": [BALLAST, {"text": BALLAST + "!"}, 7], "new": None}
    log = ["list", 1, ["dict", "text", ["text", 5000, "!"]], ["+", 7]]
    assert diff(old, new) == ["dict", "gone", None, "log", "end", "log", log, "new", ["=", None]]


@pytest.mark.parametrize("wrap", [lambda x: [x, 1], lambda x: {1: x}, lambda x: {"k": x}])
def test_a_patch_of_the_deepest_value_can_be_wrapped_and_read(wrap):
    old, new = (pack(nested(MAX_DEPTH, wrap, b"abc" * n)) for n in (9000, 9001))
    (patch,) = check_chain([old, new])
    assert len(dump_tree(patch)) < 5000
    assert load_tree(dump_tree(nested(8, leaf=patch))) == nested(8, leaf=patch)


def test_forty_thousand_patches():
    size, count = 100_000, 40_000
    patches = [
        ["dict", "s", ["text", size + n, "y"], "window", ["list", 1, -1, size - 2, ["+", size + n]]]
        for n in range(count)
    ]
    assert apply({"s": "x" * size, "window": list(range(size))}, patches) == {
        "s": "x" * size + "y" * count,
        "window": [0, *range(count + 1, size + count)],
    }


@pytest.mark.parametrize(
    ("tree", "patch"),
    [
        *(([1, 2], p) for p in (None, {}, "=x", ["="], ["dict"], ["text", 2, "x"], ["list", 1])),
        *(
            ([1, 2], ["list", *s])
            for s in ([3], [-3], [0, 2], [True, 1], [2, ["=", 1]], [-(10**18)])
        ),
        *(({"a": 1}, ["dict", *s]) for s in (["a"], ["b", None], ["b", "end"], [1, ["=", 1]])),
        ({"a": 1}, ["dict", "b", []]),
        ("abc", ["text", 2, "x"]),
        ("abc", ["text", 3, 1]),
        (1, ["list"]),
    ],
)
def test_a_patch_that_does_not_fit_is_refused(tree, patch):
    with pytest.raises(MisfitError):
        apply(tree, [patch])


def test_fuzzed_patches_are_refused_or_give_a_bounded_tree():
    rng, refused = random.Random(0), 0
    old = {"a": [BALLAST, {"t": "x" * 20}, 1, 2], "b": 1}
    good = diff(old, {"b": 1, "a": [BALLAST, {"t": "x" * 21}, 2, 3]})
    junk = [None, -1, 1, 10**18, -(10**18), 1.5, "end", "+", "=", "list", "dict", "a", [], {}]

    def spoil(patch):
        at = rng.randrange(len(patch))
        deeper = type(patch[at]) is list and rng.random() < 0.9
        piece = [spoil(patch[at])] if deeper else rng.choices(junk, k=rng.randrange(3))
        return patch[:at] + piece + patch[at + 1 :]

    for _ in range(3000):
        patch = spoil(good)
        try:
            assert len(dump_tree(apply(old, [patch]))) <= len(dump_tree([old, patch]))
        except MisfitError:
            refused += 1
    assert refused > 2000
