"""Time s3store on MinIO, behind a proxy that adds 20 ms a request and allows 90 MB/s a connection.

python -m benchmarks [PART...]          against its peers
python -m benchmarks targets [PART...]  against the targets that have no peer
python -m benchmarks wide [PART...]     every feature through every interface
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
import traceback

from benchmarks import table, targets, wide
from benchmarks.stage import BANDWIDTH, LATENCY, Stage, setting
from tests.support import servers
from tests.support.proxy import Proxy

REPORTS = {"peers": table, "targets": targets, "wide": wide}


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n\n".join(f"{name}: {' '.join(it.PARTS)}" for name, it in REPORTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", type=str.lower, metavar="NAME", help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="0.1 does a tenth of the work")
    arguments = parser.parse_intermixed_args()
    report = next((REPORTS[name] for name in arguments.names if name in REPORTS), table)
    names = [name for name in arguments.names if name not in REPORTS] or list(report.PARTS)
    if unknown := [name for name in names if name not in report.PARTS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(report.PARTS)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if not shutil.which("minio"):
        parser.error("`minio` is not on PATH (conda-forge has it as minio-server)")

    servers.isolate()
    os.environ.update(servers.NO_TELEMETRY)
    print(f"{setting(arguments.scale)}\n\n{report.HEADING}", flush=True)
    failed, took = [], []
    with (
        tempfile.TemporaryDirectory(prefix="s3store-bytecode-") as bytecode,
        servers.minio_server() as endpoint,
        Proxy(endpoint, process=True, latency=LATENCY, bandwidth=BANDWIDTH) as wire,
        Stage(endpoint, wire, arguments.scale) as stage,
    ):
        # Start-up is timed as it is once installed, even where bytecode is not normally kept.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode)
        for name in names:
            began = time.monotonic()
            if report is table and name in table.TITLES:
                print(f"| **{table.TITLES[name]}** |", flush=True)
            try:
                for cells in report.lines(stage, name):
                    print(f"| {' | '.join(cells)} |", flush=True)
            except ChildProcessError:
                traceback.print_exc(limit=0, chain=False)
                failed.append(name)
            took.append(f"{name} {time.monotonic() - began:.0f} s")
    print(f"\nThe parts took: {', '.join(took)}.", file=sys.stderr)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
