"""The command line, the MCP server and the dashboard, as their users reach them."""

import asyncio
import math
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from urllib.request import urlopen

from benchmarks.bench import in_processes
from benchmarks.limits import IN_STEP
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
    "show c": OPENING,
    "outputs grep o import": "import",
    "workspace grep c import": "0/0.py",
    "memories ls ann --name m": "k",
    "search import": "import",
    "sql 'from runs'": "small",
    "stats": "read",
    "trash ls": "",
    "du": "conversations",
    "gc --dry-run": "",
}
PAGES = {
    "overview": "read",
    "search?q=import": "<mark",
    "files?conversation=c&path=0": "0.py",
    "memory?id=m.ann": "<bdi>k",
    "trash": "trash",
    "runs": "small",
    "run?id=r": "read",
    "saves?id=r": "progress",
    "plans": "question",
    "plan?id=p": "question",
    "threads": "small",
    "thread?id=t": "checkpoints",
    "checkpoints?id=t": "id=k",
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


def command_line(bench):
    """The interpreter's arguments that start `s3store` on the archive."""
    os.environ["AWS_DEFAULT_REGION"] = bench.region
    server = [] if bench.local else ["--endpoint-url", bench.endpoint]
    return ["-m", "s3store", "--url", bench.url, *server]


@contextmanager
def serving(archive):
    """The archive's dashboard, as a function that gets a page."""
    from s3store.ui import Dashboard

    def get(page):
        with urlopen(served.url + page) as reply:
            return reply.read().decode()

    served = Dashboard(archive)
    (thread := threading.Thread(target=served.serve, daemon=True)).start()
    try:
        yield get
    finally:
        served.stop()
        thread.join()


def _prepare(bench, size):
    """Returns the arguments that name the archive, and a file as large as its large artifact."""
    # Elsewhere, because a command starts with the peak memory of the process that starts it.
    in_processes(_fill, 1, replace(bench, pipe=None), size)
    file = bench.folder / f"{bench.prefix}.txt"
    file.write_text(prose(0, bench.size(size) * 10_000))
    return command_line(bench), file


def cli(bench, size):
    start, file = _prepare(bench, size)
    subprocess.run([sys.executable, *start, "runs", "ls"], capture_output=True, check=True)  # Warm.
    for command, expected in COMMANDS.items():
        words = [file if word == "FILE" else word for word in shlex.split(command)]
        assert expected.encode() in bench.python(f"`{command}`", *start, *words), command


def mcp(bench, size):
    from mcp import Client, StdioServerParameters

    start, file = _prepare(bench, size)
    arguments = [
        *start,
        "mcp",
        "--conversation",
        "c",
        "--unowned",
        "--workspace",
        str(bench.folder),
    ]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    copy = file.with_suffix(".copy")
    calls = {
        "artifact_list": {},
        "artifact_put, 1 KB": {"name": "note", "content": prose(0)},
        "artifact_get, 1 KB": {"name": "note"},
        "artifact_put, a file": {"name": "file", "path": file.name},
        "artifact_get, a file": {"name": "file", "to_path": copy.name},
        "output_read": {"id": "o", "start": 9000},
        "output_grep": {"id": "o", "pattern": "import"},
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
    _prepare(bench, size)
    with serving(bench.archive()) as get:
        for page, expected in PAGES.items():
            for _ in range(3):
                with bench.timed(f"`{page}`"):
                    body = get(page)
                assert expected.lower() in body.lower(), page


def record_pages(bench, size):
    """The trips of each page about one record, with nothing cached."""
    _prepare(bench, size)
    for page, expected in PAGES.items():
        name, _, query = page.partition("?")
        if query and name != "search":
            with bench.archive() as archive, serving(archive) as get:
                with bench.timed(name + IN_STEP, in_step=True):
                    body = get(page)
                assert expected.lower() in body.lower(), page
