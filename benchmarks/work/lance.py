"""LanceDB's full-text search over the same messages, in the same bucket."""

import os
from dataclasses import replace

from benchmarks.work import corpus
from benchmarks.work.search import HITS, repeats

BATCH = 50_000


def _connect(options):
    """A connection with empty caches of its own. It makes no request."""
    import lancedb

    storage = {
        "endpoint": options["endpoint_url"],
        "region": options["region"],
        "allow_http": "true",
        "access_key_id": os.environ["AWS_ACCESS_KEY_ID"],
        "secret_access_key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    return lancedb.connect(options["url"], storage_options=storage, session=lancedb.Session())


def fill(options, path, size, _shares, _share):
    import pyarrow as pa
    from lancedb.index import FTS

    text = corpus.Text(path)
    schema = pa.schema({"number": pa.int64(), "text": pa.string()})

    def batch(start):
        numbers = range(start, min(start + BATCH, size.items))
        return pa.record_batch([[*numbers], [text.message(n, size) for n in numbers]], schema)

    batches = pa.RecordBatchReader.from_batches(schema, map(batch, range(0, size.items, BATCH)))
    table = _connect(options).create_table("messages", batches, mode="overwrite")
    # Words match as they do in s3store. Without positions, its index is as small as it can be.
    table.create_index("text", config=FTS(stem=False, remove_stop_words=False))


def queries(bench, prefix, size):
    from lancedb.query import FullTextOperator, MatchQuery

    bench = replace(bench, prefix=prefix)

    def search(label, words, in_step):
        database = _connect(bench.options())
        query = MatchQuery(words, "text", operator=FullTextOperator.AND)
        with bench.timed(label, in_step=in_step):
            return database.open_table("messages").search(query).limit(HITS).to_list()

    for suffix, in_step in repeats(bench):
        rows = search("rare" + suffix, corpus.RARE, in_step)
        assert sorted(row["number"] for row in rows) == size.planted
        rows = search("common" + suffix, corpus.COMMON, in_step)
        assert len(rows) == HITS and all(corpus.COMMON in row["text"].lower() for row in rows)
