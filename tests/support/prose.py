"""Real text for tests and benchmarks: the source of the standard library."""

import functools
import sysconfig
from pathlib import Path


@functools.cache
def corpus():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return b"".join(path.read_bytes() for path in files).decode("ascii", errors="ignore")


def prose(number, size=1000):
    """Passage `number`. Passages do not repeat until some megabytes have gone by."""
    text = corpus()
    start = number * size % (len(text) - size) if size < len(text) else 0
    return (text * -(-size // len(text)))[start : start + size]
