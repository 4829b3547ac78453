"""A PDF's pages as pictures, so that the browser never opens the document itself.

PDFium draws them in a process of its own. It is not safe for threads, and a bad document that
crashes or stalls it must not take the dashboard along.
"""

import subprocess
import sys
import threading
from importlib.resources import files
from typing import NamedTuple

from s3store import InvalidValueError

_SECONDS, _MEMORY_BYTES = 30, 2**30
"""The limits of one process. A document that needs more gets no preview."""
_PROCESSES = threading.Semaphore(4)


class Sheet(NamedTuple):
    """One page of a document, counted from 1."""

    number: int
    total: int
    text: str


def page(data: bytes, number: int) -> Sheet | None:
    """That page, or else the last. None if the document cannot be read."""
    if (answer := _ask("text", data, number)) is None:
        return None
    total, _, text = answer.decode().partition("\n")
    return Sheet(min(number, int(total)), int(total), text)


def picture(data: bytes, number: int) -> bytes:
    """That page, or else the last, as a PNG."""
    if (answer := _ask("picture", data, number)) is None:
        raise InvalidValueError("This is not a PDF whose pages can be drawn.")
    return answer


def _ask(what: str, data: bytes, number: int) -> bytes | None:
    """What `_pdfium.py` writes, or None if it fails or passes a limit."""
    program = str(files(__package__) / "_pdfium.py")
    command = [sys.executable, "-P", program, what, str(number), str(_MEMORY_BYTES)]
    try:
        with _PROCESSES:
            done = subprocess.run(command, input=data, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else done.stdout
