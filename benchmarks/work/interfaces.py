"""The command line, the MCP server and the dashboard, as their users reach them."""

import asyncio
import math
import os
import re
import subprocess
import sys
import threading
from dataclasses import replace
from urllib.request import urlopen

from benchmarks.bench import in_processes
from tests.support.prose import prose

OPENING = max(re.findall(r"[a-z]+", prose(0, 100)), key=len)

# Each with something that it must print.
COMMANDS = {
    "runs ls --state failed": "small",
    "runs show r": "read",
    "plans show p": "Question",
    "checkpoints ls t --json": '"k',
    "checkpoints show t": OPENING,
    "conversations ls": "small",
    "conversations show c": "assistant",
    "conversations show c --json": "assistant",
    "outputs show o --lines 1-100": OPENING,
    "artifacts ls c": "big",
    "artifacts get c big": OPENING,
    "artifacts put c new FILE": "new",
    "stores show s": "k1",
    "stores set s new 7": "",
    "stores get s new": "7",
    "du": "conversations",
    "gc --dry-run": "",
}
PAGES = {
    "runs": "small",
    "run?id=r": "read",
    "saves?id=r": "progress",
    "plans": "question",
    "plan?id=p": "question",
    "threads": "small",
    "thread?id=t": "id=k",
    "checkpoint?thread=t&id=k1": "k0",
    "conversations": "small",
    "conversation?id=c": "assistant",
    "artifact?conversation=c&name=big": "text/plain",
    "artifact-file?conversation=c&name=big": OPENING,
    "outputs": "small",
    "output?id=o": OPENING,
    "stores": "small",
    "store?id=s": "k1",
    "retention": "90",
    "space": "conversations",
}


def _fill(bench, size, _share):
    from benchmarks.work.library import fill

    fill(bench, size)


def _prepare(bench, size):
    """Returns the arguments that name the archive, and a file as large as its large artifact."""
    # Elsewhere, because a command starts with the peak memory of the process that starts it.
    in_processes(_fill, 1, replace(bench, pipe=None), size)
    file = bench.folder / f"{bench.prefix}.txt"
    file.write_text(prose(0, bench.size(size) * 10_000))
    os.environ["AWS_DEFAULT_REGION"] = bench.region
    server = [] if bench.local else ["--endpoint-url", bench.endpoint]
    return ["-m", "s3store", "--url", bench.url, *server], file


def cli(bench, size):
    start, file = _prepare(bench, size)
    subprocess.run([sys.executable, *start, "runs", "ls"], capture_output=True, check=True)  # Warm.
    for command, expected in COMMANDS.items():
        words = [file if word == "FILE" else word for word in command.split()]
        assert expected.encode() in bench.python(f"`{command}`", *start, *words), command


def mcp(bench, size):
    from mcp import Client, StdioServerParameters

    start, file = _prepare(bench, size)
    arguments = [*start, "mcp", "--conversation", "c", "--workspace", str(bench.folder)]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    copy = file.with_suffix(".copy")
    calls = {
        "artifact_list": {},
        "artifact_put, 1 KB": {"name": "note", "content": prose(0)},
        "artifact_get, 1 KB": {"name": "note"},
        "artifact_put, a file": {"name": "file", "path": file.name},
        "artifact_get, a file": {"name": "file", "to_path": copy.name},
    }

    async def main():
        async with Client(server) as client:
            for label, given in calls.items():
                for _ in range(4):
                    with bench.timed(label) as sample:
                        result = await client.call_tool(label.split(",")[0], given)
                        sample.cpu = sample.peak = math.nan  # Spent in the server's process.
                    assert not result.is_error, result

    asyncio.run(main())
    assert copy.read_bytes() == file.read_bytes()


def dashboard(bench, size):
    from s3store.ui import Dashboard

    _prepare(bench, size)
    served = Dashboard(bench.archive())
    thread = threading.Thread(target=served.serve, daemon=True)
    thread.start()
    for page, expected in PAGES.items():
        for _ in range(3):
            with bench.timed(f"`{page}`"), urlopen(served.url + page) as reply:
                body = reply.read()
            assert expected.lower().encode() in body.lower(), page
    served.stop()
    thread.join()
