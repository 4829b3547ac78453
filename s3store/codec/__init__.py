"""Values to JSON and back.

`exact` stores a value so that it comes back equal, or refuses it. `plain` makes any object
storable. `strict_json` reads and writes JSON for other programs.

>>> loads(dumps({"hives": (1, 2), "seen": b"\\xff"}))
{'hives': (1, 2), 'seen': b'\\xff'}
"""

from s3store.codec.exact import (
    MAX_DEPTH,
    Tree,
    dump_tree,
    dumps,
    is_plain,
    load_tree,
    loads,
    pack,
    pack_fields,
    unpack,
)
from s3store.codec.plain import Simplifier, lenient
from s3store.codec.strict_json import parse_json, to_jsonable

__all__ = [
    "MAX_DEPTH",
    "Simplifier",
    "Tree",
    "dump_tree",
    "dumps",
    "is_plain",
    "lenient",
    "load_tree",
    "loads",
    "pack",
    "pack_fields",
    "parse_json",
    "to_jsonable",
    "unpack",
]
