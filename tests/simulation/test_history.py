import pytest

from tests.simulation.history import UNKNOWN, Call, Landing, check
from tests.simulation.model.conversations import Conversation
from tests.simulation.scheduler import Violation


def append(text, start, end, outcome):
    return Call("append", (None, text, None, None), "write", None, "p", 0, start, end, outcome)


def read(texts, start):
    outcome = (len(texts), len(texts), texts)
    return Call("read", (None,), "read", None, "p", 0, start, start + 1, outcome)


A, B_IN_DOUBT = append("a", 1, 2, 1), append("b", 3, 6, UNKNOWN)
LATE = [Landing("p", sent=[4], landed=20)]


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


def test_many_unknown_calls_do_not_multiply_the_orders():
    texts = [f"t{n}" for n in range(30)]
    calls = [append(text, 3 * n, 3 * n + 2, UNKNOWN) for n, text in enumerate(texts)]
    landings = [Landing("p", sent=[3 * n + 1], landed=500 - n) for n in range(30)]
    check("c", Conversation(), [*calls, read(texts[::-1], 1000)], landings)
