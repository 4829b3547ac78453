"""What a long error comes down to."""

import re

from s3store.ui import colours

_FRAME = re.compile(r'^[ |]*File ".*", line \d+', re.MULTILINE)
_UNINDENTED = re.compile(r"^(?: *\| )?([^\s|].*)", re.MULTILINE)


def gist(error: str) -> str:
    """The line of a Python traceback that names its exception, or any other error's first line.

    >>> gist('Traceback (most recent call last):\\n  File "a", line 1\\n    f()\\nKeyError: 7\\n')
    'KeyError: 7'
    """
    error = colours.plain(error)
    last_frame = max((frame.end() for frame in _FRAME.finditer(error)), default=None)
    if last_frame and (found := _UNINDENTED.search(error, last_frame)):
        return found[1].strip()
    return error.strip().partition("\n")[0]
