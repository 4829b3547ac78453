"""The plain way to keep every save: the whole document each time, compressed."""

import orjson
import zstandard

from benchmarks.bench import Objects


class Documents:
    def __init__(self, bench):
        self._objects, self._saves = Objects(bench), 0

    def add(self, folder, document):
        self._saves += 1
        self._objects.put(f"{folder}/{self._saves:06}", zstandard.compress(orjson.dumps(document)))

    def last(self, folder):
        name = self._objects.names(folder)[-1]
        return orjson.loads(zstandard.decompress(self._objects.get(f"{folder}/{name}")))
