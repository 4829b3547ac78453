"""harness-utils counts tokens with an encoding that tiktoken would download. Count words."""

import os
from pathlib import Path
from types import SimpleNamespace


def count_words(monkeypatch):
    """In this process, and through `sitecustomize` in those that it starts."""
    words = SimpleNamespace(encode=lambda text, **_: text.split())
    monkeypatch.setattr("tiktoken.get_encoding", lambda name: words)
    monkeypatch.setattr("harnessutils.tokens.exact._encoding_cache", None)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
