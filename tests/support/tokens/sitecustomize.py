"""Python runs this at its start when this folder is on PYTHONPATH."""

from types import SimpleNamespace

import tiktoken

tiktoken.get_encoding = lambda name: SimpleNamespace(encode=lambda text, **_: text.split())
