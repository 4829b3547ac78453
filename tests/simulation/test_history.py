from dataclasses import replace

import pytest

from tests.simulation.history import UNKNOWN, Call, Landing, check
from tests.simulation.model.conversations import Conversation
from tests.simulation.model.outputs import Output
from tests.simulation.scheduler import Violation


def append(text, start, end, outcome):
    return Call("append", (None, text, None, None), "write", None, "p", 0, start, end, outcome)


def read(texts, start):
    outcome = (len(texts), len(texts), texts)
    return Call("read", (None,), "read", None, "p", 0, start, start + 1, outcome)


A, B_IN_DOUBT = append("a", 1, 2, 1), append("b", 3, 6, UNKNOWN)
LATE = [Landing("p", sent=[4], landed=20, late=True)]


@pytest.mark.parametrize(
    "calls",
    [
        [append("a", 1, 4, 2), append("b", 2, 3, 1), read(["b", "a"], 10)],
        [A, B_IN_DOUBT, read(["a"], 30)],
        [A, B_IN_DOUBT, read(["a"], 10), read(["a", "b"], 30)],
    ],
    ids=["overlapping", "unknown and absent", "unknown and late"],
)
def test_a_history_that_some_order_explains_passes(calls):
    check("c", Conversation(), calls, LATE)


@pytest.mark.parametrize(
    "calls",
    [
        [A, append("b", 3, 4, 2), read(["a"], 10)],
        [A, read(["a", "a"], 10)],
        [A, read(["a", "refused"], 10)],
        [append("a", 1, 2, 2), append("b", 3, 4, 1)],
        [A, B_IN_DOUBT, read(["a", "b", "b"], 30)],
        [A, B_IN_DOUBT, read(["a", "b"], 25), read(["a"], 30)],
    ],
    ids=["lost", "doubled", "refused", "reordered", "unknown and doubled", "seen and then gone"],
)
def test_any_other_fails(calls):
    with pytest.raises(Violation):
        check("c", Conversation(), calls, LATE)


def test_a_cancelled_call_is_settled_before_the_next_call_of_its_process():
    cancelled, awaited = replace(B_IN_DOUBT, cancelled=True), [Landing("p", sent=[4], landed=20)]
    misses, sees = read(["a"], 10), read(["a", "b"], 30)
    with pytest.raises(Violation):
        check("c", Conversation(), [A, cancelled, misses, sees], awaited)
    check("c", Conversation(), [A, cancelled, replace(misses, process="q"), sees], awaited)
    check("c", Conversation(), [A, cancelled, misses, sees], LATE)


def test_a_call_cannot_land_by_a_write_that_was_first_sent_after_it_ended():
    calls = [A, B_IN_DOUBT, read(["a", "b"], 30)]
    with pytest.raises(Violation):
        check("c", Conversation(), calls, [Landing("p", sent=[8], landed=9)])
    check("c", Conversation(), calls, [Landing("p", sent=[8, 4], landed=9)])


def test_a_late_save_outlives_a_delete_only_if_clocks_may_order_them_so():
    calls = [
        Call("save", ("a",), "write", None, "p", 0, 1, 2, None),
        Call("save", ("b",), "write", None, "p", 0, 3, 6, until=1),
        Call("delete", (), "write", None, "q", 2, 7, 8, None),
        Call("whole", (), "read", None, "q", 3, 30, 31, "b"),
    ]
    with pytest.raises(Violation):
        check("o", Output(), calls, LATE, skew=0.2)
    check("o", Output(), calls, LATE, skew=3)


def test_many_unknown_calls_do_not_multiply_the_orders():
    texts = [f"t{n}" for n in range(30)]
    calls = [append(text, 3 * n, 3 * n + 2, UNKNOWN) for n, text in enumerate(texts)]
    landings = [Landing("p", sent=[3 * n + 1], landed=500 - n) for n in range(30)]
    check("c", Conversation(), [*calls, read(texts[::-1], 1000)], landings)
