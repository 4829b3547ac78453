"""How a namespace becomes a record's id, its key and its marker.

A path is a store's name followed by the labels of a namespace. Keys and markers both begin as the
path does, so one listing finds every namespace under a prefix.
"""

import hashlib
from collections.abc import Sequence
from urllib.parse import unquote

from s3store import names
from s3store.errors import InvalidNameError

Namespace = tuple[str, ...]

_LABELS_IN_KEY = 6
_BYTES_IN_MARKER = 96


def check_namespace(namespace: Sequence[str]) -> Namespace:
    if isinstance(namespace, str) or not isinstance(namespace, Sequence):
        raise InvalidNameError(f"A namespace is a tuple of labels, not {namespace!r:.80}.")
    for label in namespace:
        if not isinstance(label, str) or not label or "." in label:
            raise InvalidNameError(f"A label is text with no dot, and not {label!r:.80}.")
    return tuple(map(str.__str__, namespace))


def record_id(name: str, namespace: Namespace) -> str:
    """The path, joined by dots. Only the store's name can have a dot of its own."""
    return ".".join([name.replace("%", "%25").replace(".", "%2E"), *namespace])


def name_of(id: str) -> str:
    return unquote(id.partition(".")[0])


def namespace_of(id: str) -> Namespace:
    return tuple(id.split(".")[1:])


def is_under(id: str, prefix_id: str) -> bool:
    return f"{id}.".startswith(f"{prefix_id}.")


def key_prefix(id: str) -> str:
    """A short hash of each label. Other namespaces may share it, so check what it finds."""
    return "".join(_hash(label)[:6] for label in id.split(".")[:_LABELS_IN_KEY])


def slug(id: str) -> str:
    return f"{key_prefix(id)}-{_hash(id)[:32]}"


def marker_index(id: str) -> str:
    """The path in hex, so that a listing of markers gives the namespaces without a read.

    A head's key has only hashes, since a head is never deleted and the path must be erasable.
    """
    return _utf8(f"{id}.")[:_BYTES_IN_MARKER].hex()


def id_in_marker(key: str, scope: names.Scope) -> str | None:
    """None if the marker holds only the beginning of a long path."""
    path = bytes.fromhex(key.removeprefix(scope.prefix).split("/")[2])
    return path.decode(errors="surrogatepass")[:-1] if len(path) < _BYTES_IN_MARKER else None


def _hash(text: str) -> str:
    return hashlib.sha256(_utf8(text)).hexdigest()


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
