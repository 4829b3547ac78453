"""What `gc` costs on MinIO: python -m benchmarks.retention --records 10000

Of every ten records, two are runs, one is a plan, three are conversations, one is a checkpoint
thread and three are outputs. The policy expires the older half into the trash, and a last pass
empties that. Each pass runs in a process of its own, so its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime

import s3store
from tests.support import servers

TEXT = "The quick brown fox jumps over the lazy dog. " * 20
DEFAULT_TRASH = s3store.Policy().trash
PASSES = {
    "Dry run": (True, DEFAULT_TRASH),
    "First pass": (False, DEFAULT_TRASH),
    "Repeated pass": (False, DEFAULT_TRASH),
    "Emptying the trash": (False, "1s"),  # As a pass finds it a week later.
}


def write_ten(archive, n):
    archive.plans.save(s3store.Plan(id=f"p{n}", query=f"Question {n}"))
    for i in range(3):
        archive.conversations.append(f"c{n}-{i}", {"role": "user", "content": TEXT})
        archive.outputs.save(None, TEXT)
    for i in range(2):
        links = {"plan_id": f"p{n}", "conversation_id": f"c{n}-{i}"}
        archive.runs.save(s3store.Run(id=f"r{n}-{i}", state="COMPLETE", data=TEXT, **links))
    archive.checkpoints.save(f"t{n}", "k1", {"text": TEXT})


def fill(options, records):
    tens = records // 10
    with s3store.open(**options, cache_bytes=0) as archive, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_ten(archive, n), range(tens // 2)))
        time.sleep(2)
        archive.stores.open("benchmark")["halfway"] = time.time()
        time.sleep(2)
        list(pool.map(lambda n: write_ten(archive, n), range(tens // 2, tens)))


def one_pass(options, dry_run, trash):
    with s3store.open(**options) as archive:
        halfway = datetime.fromtimestamp(archive.stores.open("benchmark")["halfway"], UTC)
        kinds = ("runs", "plans", "conversations", "checkpoints", "outputs")
        archive.retention.set(**dict.fromkeys(kinds, datetime.now(UTC) - halfway), trash=trash)
        before, cpu, began = archive.stats(), time.process_time(), time.monotonic()
        report = archive.gc(dry_run=dry_run)
        seconds, cpu = time.monotonic() - began, time.process_time() - cpu
        assert not report.failures, report.failures[0]
        requests = archive.stats().requests - before.requests
    megabytes = peak_megabytes()
    return f"{len(report.items):,} | {seconds:.1f} | {cpu:.1f} | {requests:,} | {megabytes:.0f}"


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def in_new_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000)
    parser.add_argument("--endpoint", help="a running test server, in place of a fresh MinIO")
    parser.add_argument("--only", choices=["fill", "measure"], help="one step, with --endpoint")
    arguments = parser.parse_args()
    servers.isolate()
    server = nullcontext(arguments.endpoint) if arguments.endpoint else servers.minio_server()
    with server as endpoint:
        url = f"s3://{servers.BUCKET}/retention-{arguments.records}"
        options = {"url": url, "endpoint_url": endpoint, "region": servers.REGION, "timeout": 300}
        if arguments.only != "measure":
            in_new_process(fill, options, arguments.records)
        if arguments.only != "fill":
            print(f"| {arguments.records:,} records | Removed | s | CPU s | Requests | Peak MB |")
            print("|---|--:|--:|--:|--:|--:|")
            for name, (dry_run, trash) in PASSES.items():
                figures = in_new_process(one_pass, options, dry_run, trash)
                print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
