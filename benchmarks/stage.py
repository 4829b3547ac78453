"""Runs contenders, each in its own process, one at a time, and counts their requests."""

import multiprocessing
import os
import platform
import tempfile
from collections import defaultdict, deque
from contextlib import ExitStack, closing
from pathlib import Path
from uuid import uuid4

from benchmarks.bench import Bench, contend
from tests.support import servers

LATENCY = 0.02
BANDWIDTH = 90e6
QUIET = 0.5
"""After so many seconds without a request, a trip that is counted exactly is complete."""

# A spawned process would report this one's peak memory if that were higher than its own.
_PROCESSES = multiprocessing.get_context("forkserver")


def setting(scale):
    """What a table's figures were measured on."""
    return (
        f"Python {platform.python_version()}, {os.cpu_count()} cores, load"
        f" {os.getloadavg()[0]:.1f}, scale {scale:g}. MinIO at {LATENCY * 1000:g} ms a"
        f" request and {BANDWIDTH / 1e6:g} MB/s a connection."
    )


class Stage:
    def __init__(self, endpoint, wire, scale):
        self._endpoint, self._wire, self.scale = endpoint, wire, scale
        self._folder = tempfile.TemporaryDirectory(prefix="s3store-bench-")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def bench(self, pipe=None):
        place = (servers.BUCKET, servers.REGION, uuid4().hex[:12], Path(self._folder.name))
        return Bench(self._wire.endpoint, self._endpoint, *place, self.scale, pipe=pipe)

    def run(self, contenders):
        """Run `{name: ("module.function", *arguments)}`, taking turns at each timed block.

        Returns each one's samples by label, and its prefix.
        """
        samples, prefixes, waiting = {}, {}, deque()
        with ExitStack() as stack:
            for name, (work, *arguments) in contenders.items():
                pipe, theirs = _PROCESSES.Pipe()
                bench = self.bench(theirs)
                process = _PROCESSES.Process(target=contend, args=(bench, work, arguments))
                process.start()
                theirs.close()
                stack.callback(process.join)
                stack.enter_context(pipe)
                samples[name], prefixes[name] = defaultdict(list), bench.prefix
                waiting.append((name, pipe, _hear(name, pipe)))
            while waiting:
                name, pipe, wish = waiting.popleft()
                if wish:
                    sample = self._turn(name, pipe, *wish)
                    samples[name][sample.label].append(sample)
                    pipe.send("go on")
                    waiting.append((name, pipe, _hear(name, pipe)))
        return {name: dict(found) for name, found in samples.items()}, prefixes

    def stored(self, prefix):
        return sum(self.sizes(prefix).values())

    def sizes(self, prefix):
        """The size of each object under the prefix, by key."""
        with closing(servers.boto_client(self._endpoint)) as client:
            paginator = client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=servers.BUCKET, Prefix=prefix)
            return {
                item["Key"]: item["Size"] for page in pages for item in page.get("Contents", [])
            }

    def delete(self, keys):
        with closing(servers.boto_client(self._endpoint)) as client:
            for key in keys:
                client.delete_object(Bucket=servers.BUCKET, Key=key)

    def _turn(self, name, pipe, prefix, in_step):
        with self._wire.measure(quiet=QUIET * in_step) as cost:
            pipe.send("start")
            sample = _hear(name, pipe)
        # Another contender may still be deleting what it replaced.
        own = [request for request in cost.log if prefix in request.path + request.query]
        own += [request for request in cost.log if request.query.startswith("delete")]
        sample.requests = len(own) / sample.operations
        sample.sent = sum(request.sent for request in own) / sample.operations
        sample.received = sum(request.received for request in own) / sample.operations
        sample.trips = cost.trips
        return sample


def _hear(name, pipe):
    try:
        return pipe.recv()
    except EOFError:
        raise ChildProcessError(f"{name} did not finish.") from None
