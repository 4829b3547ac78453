"""One piece of work on a folder and on S3, at each size, beside the floor."""

import os
from dataclasses import dataclass, replace

from benchmarks.bench import Bench, Objects, resolve
from tests.support.prose import prose


@dataclass
class Place(Bench):
    key: tuple = ()

    def timed(self, label, operations=1):
        return super().timed((*self.key, label), operations)


def everywhere(bench, places, sizes, work, *arguments):
    for name in places:
        for size in sizes:
            mine = {"local": name == "folder", "prefix": f"{bench.prefix}-{size}"}
            place = Place(**vars(bench) | mine, key=(name, size))
            if size == sizes[0]:
                floor(place)
            resolve(work)(place, *([size] if size else []), *arguments)


def floor(bench):
    def write(name, body):
        with open(bench.folder / name, "wb") as file:
            file.write(body)
            file.flush()
            os.fsync(file.fileno())

    beside = replace(bench, prefix=f"floor-{bench.prefix}")
    put = write if bench.local else Objects(beside).put
    for n in range(11):
        body = prose(n).encode()
        with bench.timed("floor"):
            put(f"{bench.prefix}-floor-{n}", body)
