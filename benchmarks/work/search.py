"""Building the catalog of a large archive, and searching and querying it."""

import random
import uuid
from dataclasses import replace

from benchmarks.bench import THREADS, in_threads
from benchmarks.limits import IN_STEP
from benchmarks.work import corpus

HITS = 20
CHANGES = 200
REPEATS = 7

FAILURES = "select tool_name, count(*) from tool_calls where error is not null group by all"


def repeats(bench):
    """For each sample of a query, the end of its label and whether it is `in_step`."""
    return [("", False)] * (REPEATS if bench.scale >= 0.1 else 1) + [(IN_STEP, True)]


def cold(bench, *, direct=False):
    """A new client with nothing cached and its connections open. It has written nothing."""
    import s3store

    archive = s3store.open(**bench.options(direct))
    in_threads(lambda n: archive.stores.open(n).get("absent"), range(THREADS))
    return archive


def first_pass(bench, prefix):
    bench = replace(bench, prefix=prefix)
    _index(bench, "first pass")


def queries(bench, prefix, size):
    bench = replace(bench, prefix=prefix)
    for suffix, in_step in repeats(bench):
        _rare(bench, size, "rare" + suffix, in_step, fresh=False)
        _common(bench, "common" + suffix, in_step, fresh=False)


def changes(bench, prefix, size):
    """Append to some conversations, search completely, and then bring the catalog up to date."""
    bench, word = replace(bench, prefix=prefix), f"w{uuid.uuid4().hex}"
    changed = random.Random(word).sample(range(size.records), min(CHANGES, size.records))

    def append(record):
        message = {"role": "user", "content": f"One more {corpus.COMMON}, {word}."}
        corpus.scope_of(writer, record).conversations.append(f"c{record}", message)

    with cold(bench, direct=True) as writer:
        in_threads(append, changed)
    for _ in repeats(bench)[:3]:
        _rare(bench, size, "rare, complete", False, fresh=True)
        hits = _common(bench, "common, complete", False, fresh=True)
        assert word in hits[0].snippet
    _index(bench, "next pass")
    with cold(bench, direct=True) as archive:
        assert len(archive.search(word, fresh=False, limit=CHANGES).items) == len(changed)


def failures(bench, prefix, size):
    bench, right = replace(bench, prefix=prefix), dict(corpus.failures(size))
    for suffix, in_step in repeats(bench):
        with cold(bench) as archive, bench.timed("failures" + suffix, in_step=in_step):
            rows = archive.sql(FAILURES, fresh=False).fetchall()
        assert dict(rows) == right


def _index(bench, label):
    with cold(bench) as archive, bench.timed(label):
        report = archive.index()
        archive.close()  # Deleting what the pass replaced is part of its cost.
    assert report.ok, report.failures[0]


def _rare(bench, size, label, in_step, fresh):
    with cold(bench) as archive, bench.timed(label, in_step=in_step):
        hits = archive.search(corpus.RARE, limit=HITS, fresh=fresh).items
    right = sorted(f"c{number // size.per_record}" for number in size.planted)
    assert sorted(hit.id for hit in hits) == right


def _common(bench, label, in_step, fresh):
    with cold(bench) as archive, bench.timed(label, in_step=in_step):
        hits = archive.search(corpus.COMMON, limit=HITS, fresh=fresh).items
    assert len(hits) == HITS and all(corpus.COMMON in hit.snippet.lower() for hit in hits)
    return hits
