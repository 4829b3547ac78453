"""What follows from a file's name: its artifact name, its content type, and what to save it as."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import PurePath, PurePosixPath
from typing import Any
from urllib.parse import quote

from s3store import names

BINARY = "application/octet-stream"
_HASHED = "_/"
_SAVED_MAX_BYTES = 255  # What most file systems allow.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\\\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
"""Controls, the Windows separator, marks that reorder text, and what UTF-8 cannot hold."""

# These two tables have only what the `content-types` library lacks, or reads as something else.
_TYPES_BY_ENDING = {
    ".bash": "application/x-sh",
    ".cjs": "text/javascript",
    ".cts": "text/typescript",
    ".cu": "text/x-cuda",
    ".diff": "text/x-diff",
    ".dot": "text/vnd.graphviz",
    ".err": "text/plain",
    ".ex": "text/x-elixir",
    ".geojson": "application/geo+json",
    ".graphql": "application/graphql",
    ".hs": "text/x-haskell",
    ".ics": "text/calendar",
    ".jsonl": "application/jsonl",
    ".mdx": "text/mdx",
    ".mmd": "text/vnd.mermaid",
    ".mts": "text/typescript",
    ".ndjson": "application/x-ndjson",
    ".patch": "text/x-diff",
    ".ps1": "text/x-powershell",
    ".pyi": "text/x-python",
    ".scss": "text/x-scss",
    ".svelte": "text/x-svelte",
    ".zsh": "application/x-sh",
}
_TYPES_BY_NAME = {
    "containerfile": "text/x-dockerfile",
    "dockerfile": "text/x-dockerfile",
    "license": "text/plain",
    "makefile": "text/x-makefile",
    "readme": "text/plain",
}


class Filename(str):
    """What a file is called, in any script. Every artifact method takes one in place of a name.

    A filename that follows the rule for artifact names is its own name. Any other is stored under
    a name made from its hash, and comes back as `ArtifactInfo.filename`.

    >>> import s3store
    >>> artifacts = s3store.open("memory://filenames").artifacts
    >>> info = artifacts.put("c1", s3store.Filename("my résumé.txt"), "Beekeeper")
    >>> info.filename, s3store.valid_name(info.name)
    ('my résumé.txt', True)
    >>> artifacts.get("c1", s3store.Filename("my résumé.txt")).data
    b'Beekeeper'
    """

    __slots__ = ()


def artifact_name(name: str) -> str:
    """The name that an artifact is stored under. Only a `Filename` may break the rule for names."""
    if not isinstance(name, Filename) or (names.valid_name(name) and not name.startswith(_HASHED)):
        return names.check_name(name, "For any other, pass `s3store.Filename(name)`.")
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{_HASHED}{digest}/{re.sub(r'[^A-Za-z0-9.-]+', '_', name)[-100:].strip('.') or '_'}"


def filename_of(name: str, fields: Mapping[str, Any]) -> str:
    """The filename in an artifact's stored fields if its name was made from it, else the name."""
    metadata = fields.get("metadata")  # ADK's files of format 1 have it only there.
    claimed = fields.get("filename") or (isinstance(metadata, dict) and metadata.get("filename"))
    return claimed if type(claimed) is str and artifact_name(Filename(claimed)) == name else name


def as_typed(text: str) -> str:
    """Read what a person typed as an artifact name if it is one, and else as a `Filename`.

    Raises `InvalidNameError` for an empty text or a path such as `../a`, which is a mistake.
    """
    if names.valid_name(text) or not {"", ".", ".."}.isdisjoint(text.split("/")):
        return names.check_name(text)
    return Filename(text)


def of_path(path: str | os.PathLike[str]) -> Filename:
    """What to call a local file: its path if that lies below the current folder, else its name.

    >>> of_path("./inbox/a b.txt"), of_path("/srv/a b.txt"), of_path("../a b.txt")
    ('inbox/a b.txt', 'a b.txt', 'a b.txt')
    """
    local = PurePath(path)
    return Filename(local.name if local.anchor or ".." in local.parts else local.as_posix())


def visible(filename: str) -> str:
    """The filename with `_` for each character that could disguise it, or cannot be written."""
    return _UNSAFE.sub("_", filename)


def saved_as(filename: str) -> str:
    """The last part of a filename, made safe to show and to create in a folder.

    >>> saved_as("../reports/季度\\n报告.pdf"), saved_as("a/..")
    ('季度_报告.pdf', '_')
    """
    last = visible(filename.rpartition("/")[2])
    last = last.encode()[-_SAVED_MAX_BYTES:].decode(errors="ignore")  # The ending matters most.
    return last if last.strip(". ") else "_"


def content_disposition(filename: str) -> str:
    """The header that has a browser save a download under this name, as RFC 6266 describes it.

    >>> print(content_disposition("é 1.txt"))
    attachment; filename="e_1.txt"; filename*=UTF-8''%C3%A9%201.txt
    """
    filename = saved_as(filename)
    letters = (c for c in unicodedata.normalize("NFKD", filename) if not unicodedata.combining(c))
    plain = saved_as(re.sub(r"[^A-Za-z0-9._-]", "_", "".join(letters)))
    exact = "" if plain == filename else f"; filename*=UTF-8''{quote(filename, safe='')}"
    return f'attachment; filename="{plain}"{exact}'


def content_type(filename: str) -> str:
    """The content type that a file's name implies, whatever the machine's own tables say.

    >>> content_type("ci.yml"), content_type("app.log.1"), content_type("Dockerfile.dev")
    ('application/yaml', 'text/plain', 'text/x-dockerfile')
    >>> content_type("unknown")
    'application/octet-stream'
    """
    from content_types import get_content_type  # It is slow to import.

    last = re.sub(r"(?<=\.log)\.\d+$", "", PurePosixPath(filename).name.lower())
    dotted = re.search(r"\.[a-z0-9]+\Z", last)
    by_ending = dotted and (
        _TYPES_BY_ENDING.get(dotted[0]) or get_content_type(dotted[0], fallback=None)
    )
    return by_ending or _TYPES_BY_NAME.get(last.partition(".")[0], BINARY)
