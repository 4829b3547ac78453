"""One user's memories in `LangGraphStore`: among many users', and searched by meaning."""

import zlib

from benchmarks.bench import in_processes
from benchmarks.limits import IN_STEP
from tests.support.prose import prose

PER_USER, DIMS, PROCESSES = 10, 768, 2


def _store(archive, **options):
    from s3store.integrations.langgraph import LangGraphStore

    return LangGraphStore(archive, **options)


def fill(options, users, share):
    from langgraph.store.base import PutOp

    import s3store

    with s3store.open(**options) as archive:
        store, mine = _store(archive), range(share, users, PROCESSES)
        for start in range(0, len(mine), 200):
            store.batch(
                PutOp(("users", f"u{user}"), f"k{n}", {"text": prose(user * PER_USER + n)})
                for user in mine[start : start + 200]
                for n in range(PER_USER)
            )


def among(bench, items):
    users = bench.size(items // PER_USER, least=2)
    in_processes(fill, PROCESSES, bench.options(direct=True), users)
    for turn, in_step in enumerate([False] * 5 + [True]):
        store = _store(bench.archive())
        with bench.timed("search" + IN_STEP * in_step, in_step=in_step):
            found = store.search(("users", f"u{turn % users}"))
        assert len(found) == PER_USER


def by_meaning(bench, items):
    import numpy
    from langgraph.store.base import PutOp

    def embed(texts):
        dice = (numpy.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return [die.normal(size=DIMS).tolist() for die in dice]

    items, where = bench.size(items), ("users", "ann")
    index = {"dims": DIMS, "embed": embed, "fields": ["text"]}
    puts = [PutOp(where, str(n), {"text": prose(n, 200)}) for n in range(items)]
    _store(bench.archive(direct=True), index=index).batch(puts)
    store = _store(bench.archive(), index=index)
    store.search(where, query="warm")
    for n in range(10):
        with bench.timed("search"):
            best = store.search(where, query=prose(n % items, 200))[0]
        assert best.key == str(n % items)
