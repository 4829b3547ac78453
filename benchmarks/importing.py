"""What an import from LangGraph costs on MinIO: python -m benchmarks.importing --threads 1000

Each thread has 50 checkpoints, and gains a message of 1 KB with each. The source is PostgreSQL.
Each pass runs in a process of its own, so its peak memory is its own.
"""

import argparse
import time

import s3store
from benchmarks.retention import in_new_process, peak_megabytes
from tests.support import servers
from tests.support.postgres import postgres_server


def fill(source, threads, checkpoints):
    from langgraph.checkpoint.postgres import PostgresSaver

    from tests.integrations.langgraph.graphs import STATES, loop, say

    with PostgresSaver.from_conn_string(source) as saver:
        saver.setup()
        config = {"configurable": {"thread_id": "t0"}, "recursion_limit": 2 * checkpoints}
        loop(STATES["plain"], saver, checkpoints - 1).invoke(say("Hello"), config)
        for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
            columns = saver.conn.execute(f"SELECT * FROM {table} LIMIT 0").description
            rest = ", ".join(column.name for column in columns[1:])
            saver.conn.execute(
                f"INSERT INTO {table} SELECT 't' || n, {rest} "
                f"FROM {table}, generate_series(1, {threads - 1}) AS n"
            )
        saver.conn.execute("ANALYZE")


def one_pass(source, options):
    from s3store.integrations.langgraph import import_from

    with s3store.open(**options) as archive:
        cpu = time.process_time()
        report = import_from(source, archive)
        cpu, requests = time.process_time() - cpu, archive.stats().requests
    assert not report.failures, report.failures[0]
    return f"{sum(report.counts.values()):,} | {cpu:.0f} | {requests:,} | {peak_megabytes():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1000)
    parser.add_argument("--checkpoints", type=int, default=50)
    arguments = parser.parse_args()
    servers.isolate()
    with postgres_server() as source, servers.minio_server() as endpoint:
        url = f"s3://{servers.BUCKET}/import"
        options = {"url": url, "endpoint_url": endpoint, "region": servers.REGION, "timeout": 300}
        in_new_process(fill, source, arguments.threads, arguments.checkpoints)
        print("| Pass | Threads written | CPU s | Requests | Peak MB |\n|---|--:|--:|--:|--:|")
        for name in ("First", "Repeated"):
            print(f"| {name} | {in_new_process(one_pass, source, options)} |", flush=True)


if __name__ == "__main__":
    main()
