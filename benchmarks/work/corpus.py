"""The large archives that search and SQL are measured on, and the real text in them.

Everything follows from a record's number, so a contender can tell what a right answer is.
"""

import functools
import hashlib
import mmap
import random
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import in_threads

MESSAGE_BYTES = 1000
PER_RECORD = 50
"""The messages in a conversation, and the tool calls in a run."""
PER_SCOPE = 100
"""The records in a scope."""

RARE, COMMON = "order qx4711", "error"
"""The first has a word that only `Size.planted` have. The second is in many of the messages."""
TOOLS = ("search", "fetch", "read_file", "write_file", "shell", "sql", "send_mail", "calendar")

_TEXT_FILES = ("*.py", "*.pyi", "*.md", "*.rst", "METADATA")


@dataclass(frozen=True)
class Size:
    """How many messages or tool calls an archive has, and in how many records."""

    items: int
    per_record: int = PER_RECORD

    @property
    def records(self):
        return self.items // self.per_record

    @property
    def planted(self):
        """The numbers of the messages that have the rare word."""
        return [self.items * part // 7 for part in (1, 3, 6)]

    def numbers(self, record):
        return range(record * self.per_record, (record + 1) * self.per_record)


def gather(path, most=2**30):
    """Join the documentation and source of Python and its packages in one file, each file once."""
    roots = dict.fromkeys(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
    files = (f for root in roots for kind in _TEXT_FILES for f in sorted(Path(root).rglob(kind)))
    seen = set()
    with (unfinished := path.with_suffix(".part")).open("wb") as joined:
        for file in filter(Path.is_file, files):
            lines = (line.strip() for line in file.read_bytes().splitlines())
            body = b"\n".join(filter(None, lines)) + b"\n"  # Indentation would only pad messages.
            if (digest := hashlib.md5(body).digest()) not in seen:
                seen.add(digest)
                joined.write(body)
            if joined.tell() >= most:
                break
    unfinished.rename(path)


class Text:
    """Cuts the gathered text into messages. Each lap through it cuts at other places."""

    def __init__(self, path):
        with open(path, "rb") as file:
            self._all = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def passage(self, number, size=MESSAGE_BYTES):
        start = number * size % (len(self._all) - size)
        return self._all[start : start + size].decode(errors="ignore")

    def message(self, number, size):
        """Every tenth has an id of its own, as the tickets and orders in real conversations do."""
        opening = f"Ticket t{number * 7919 % 10**9:09}. " if number % 10 == 0 else ""
        opening += f"Please refund {RARE}. " * (number in size.planted)
        return (opening + self.passage(number))[:MESSAGE_BYTES]


def scope_of(archive, record):
    return archive.scope(f"tenant-{record // PER_SCOPE}")


def fill_messages(options, path, size, shares, share):
    import s3store

    def write(record):
        numbers = size.numbers(record)
        for start in range(0, len(numbers), 1300):  # Such commits leave the segments of appends.
            messages = [
                {"role": ("user", "assistant")[n % 2], "content": text.message(n, size)}
                for n in numbers[start : start + 1300]
            ]
            scope_of(archive, record).conversations.extend(f"c{record}", messages)

    text = Text(path)
    with s3store.open(**options, timeout=300, cache_bytes=2**24) as archive:
        in_threads(write, range(share, size.records, shares))


def outcomes(record, size):
    """The tool of each call in a run, whether it failed, and its seconds. Tools differ in both."""
    dice = random.Random(record)
    for _ in size.numbers(record):
        rank = min(int(dice.expovariate(0.4)), len(TOOLS) - 1)
        yield TOOLS[rank], dice.random() < 0.01 * (rank + 1), dice.lognormvariate(rank / 4 - 1, 1)


@functools.cache
def failures(size):
    """The right answer to "failures by tool"."""
    calls = (call for record in range(size.records) for call in outcomes(record, size))
    return Counter(tool for tool, failed, _ in calls if failed)


def fill_calls(options, path, size, shares, share):
    import s3store

    def call(n, tool, failed, seconds):
        passage = text.passage(n, 400)
        result = (
            {"error": f"TimeoutError: {passage[100:180]}"} if failed else {"output": passage[100:]}
        )
        arguments = {"query": passage[:100]}
        return s3store.ToolCall(tool_name=tool, input=arguments, duration=seconds, **result)

    def write(record):
        numbered = zip(size.numbers(record), outcomes(record, size), strict=True)
        calls = [call(n, *outcome) for n, outcome in numbered]
        scope_of(archive, record).runs.upsert(f"r{record}", state="COMPLETE", tool_calls=calls)

    text = Text(path)
    with s3store.open(**options, timeout=300, cache_bytes=2**24) as archive:
        in_threads(write, range(share, size.records, shares))
