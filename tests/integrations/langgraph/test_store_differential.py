"""Random calls on `LangGraphStore` and on `PostgresStore` get the same answers.

The draws stay clear of what PostgreSQL gets wrong, which test_store.py covers: numbers of several
digits in an order, and the vectors that an item keeps from its earlier value.
"""

import random
import zlib
from uuid import uuid4

import pytest

pytest.importorskip("langgraph.store.postgres")

import psycopg
from langgraph.store.base import Item
from langgraph.store.postgres import PostgresStore

from s3store.integrations.langgraph import LangGraphStore

LABELS = ["a", "ab", "a-b", "é/", "%", "_"]
KEYS = ["k", "", ".", "a..b", "K", 7]
FIELDS = [0, 1, 2, 3, 2.5, None, True, False, "", "x", "2", "é", [], [1, "x"], {"x": 1}, ["$set"]]
ORDERS = ["$gt", "$gte", "$lt", "$lte"]
FOR_EVER, OVER = 1000, -1000  # Minutes.


def embed(texts):
    return [[random.Random(zlib.crc32(t.encode()) + n).gauss() for n in range(4)] for t in texts]


def draw(rng, serial):
    """A method of a store, with its arguments."""

    def labels(least, *more):
        return tuple(rng.choices([*LABELS[: rng.choice([2, 6])], *more], k=rng.randint(least, 3)))

    def test():
        operator = rng.choice([None, "$eq", "$ne", *ORDERS])
        if operator in ORDERS:
            return {operator: rng.choice([0, 2, 2.5, "a", "x", ""])}
        operand = rng.choice([field for field in FIELDS if operator or type(field) is not dict])
        return {operator: operand} if operator else operand

    place, renew = (labels(1), rng.choice(KEYS)), {"refresh_ttl": rng.random() < 0.5}
    page = {"limit": rng.choice([0, 1, 3, 10, None]), "offset": rng.choice([0, None, 1, 2])}
    match rng.choice(
        ["put"] * 8 + ["delete", "get", "get", "list", "list", "sweep"] + ["search"] * 6
    ):
        case "put":
            value = {field: rng.choice(FIELDS) for field in "no" if rng.random() < 0.8}
            ttl = {"ttl": rng.choice([None, FOR_EVER, OVER])} if rng.random() < 0.4 else {}
            return "put", (*place, value | {"text": f"text {serial}"}), ttl
        case "delete":
            return "delete", place, {}
        case "get":
            return "get", place, renew
        case "search":
            filter = {field: test() for field in "no" if rng.random() < 0.3}
            query = rng.choice([None, None, "", "a question"])
            # With a query, PostgreSQL looks only a few items past the limit.
            page = {"limit": page["limit"] or 0, "offset": 0} if query else page
            return (
                "search",
                (labels(0)[: rng.randint(0, 2)],),
                page | renew | {"filter": filter, "query": query},
            )
        case "list":
            ends = {end: labels(0, "*")[:2] for end in ("prefix", "suffix") if rng.random() < 0.5}
            return "list_namespaces", (), page | ends | {"max_depth": rng.choice([None, 1, 2])}
    return "sweep_ttl", (), {}


def seen(answer):
    if isinstance(answer, list):
        return [seen(item) for item in answer]
    if isinstance(answer, Item):
        score = getattr(answer, "score", None)
        return (
            type(answer),
            answer.namespace,
            answer.key,
            {field: (type(value), value) for field, value in answer.value.items()},
            answer.created_at < answer.updated_at,
            score and pytest.approx(score, abs=1e-4),
        )
    return answer


@pytest.mark.parametrize("seed", range(8))
def test_the_answers_are_those_of_postgres(postgres, seed):
    rng, schema = random.Random(seed), f"seed_{seed}"
    options = {"ttl": {"omit_expired": seed % 2 == 0, "default_ttl": rng.choice([None, FOR_EVER])}}
    if metric := [None, "cosine", "l2", "inner_product"][seed // 2 % 4]:
        options["index"] = {"dims": 4, "embed": embed, "fields": ["text"], "distance_type": metric}
        options["index"]["ann_index_config"] = {"kind": "flat"}
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"create extension if not exists vector; create schema {schema}")
    with PostgresStore.from_conn_string(
        f"{postgres} options=-csearch_path={schema},public", **options
    ) as reference:
        reference.setup()
        ours, answered = LangGraphStore(f"memory://{uuid4().hex}", **options), 0
        for serial in range(300):
            method, args, keywords = draw(rng, serial)
            expected = getattr(reference, method)(*args, **keywords)
            answer = getattr(ours, method)(*args, **keywords)
            assert seen(answer) == seen(expected), (serial, method, args, keywords)
            answered += bool(expected)
    assert answered > 20
