"""A memory archive whose clock a test moves, and in whose requests a test can step in."""

import random
import threading
import time
from contextlib import contextmanager

import pytest
import zstandard

from s3store import Archive, Settings
from s3store.buckets.memory import MemoryBucket
from s3store.journal.engine import Engine
from s3store.runtime import Runtime


class Killed(BaseException):
    pass


class Wire:
    """One client's way to the bucket. `hook(method, key)` runs before each request."""

    def __init__(self, bucket, hook):
        self._bucket, self._hook = bucket, hook

    def __getattr__(self, method):
        def request(*arguments, **options):
            if method not in ("now", "close"):
                self._hook(method, arguments[0] if arguments else "")
            return getattr(self._bucket, method)(*arguments, **options)

        return request


class World:
    Killed = Killed

    def __init__(self):
        self._ahead = 0
        self.bucket = MemoryBucket(lambda: time.time() + self._ahead)
        self.archive = self.open()

    def open(self, hook=None, **settings):
        """Another client, with a cold cache."""
        bucket = Wire(self.bucket, hook) if hook else self.bucket
        return Archive(Engine(bucket, Runtime(), Settings(url="memory://", **settings)))

    def racing(self, method, part, action, skip=0):
        """A client that lets `action` happen just before one of its requests."""
        turns, lock = iter([False] * skip + [True]), threading.Lock()

        def hook(called, key):
            with lock:
                if called == method and part in key and next(turns, False):
                    action()

        return self.open(hook)

    def killed_after(self, requests):
        """A client none of whose later requests are sent."""
        left = threading.Semaphore(requests)

        def hook(method, key):
            if not left.acquire(blocking=False):
                raise Killed

        return self.open(hook)

    def wait(self, days):
        self.archive.close()
        self._ahead += days * 86_400

    def objects(self, part=""):
        self.archive.close()
        entries = self.open()._engine.client.objects("")
        return {e.key: self.bucket.read(e.key, 0, e.size) for e in entries if part in e.key}

    def holding(self, text):
        """The keys of the objects in which the text is, compressed or not."""
        found = []
        for key, body in self.objects().items():
            if body.startswith(zstandard.FRAME_HEADER):
                reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
                body = reader.read()
            if text.encode() in body:
                found.append(key)
        return found

    def damage(self, part):
        """Overwrite the first such object with zeros."""
        key, body = next(iter(self.objects(part).items()))
        self.bucket.put(key, bytes(len(body)))
        return key

    @contextmanager
    def refusing_deletes(self, part):
        delete = self.bucket.delete
        self.bucket.delete = lambda keys: (
            delete([key for key in keys if part not in key])
            | {key: "AccessDenied" for key in keys if part in key}
        )
        yield
        del self.bucket.delete


@pytest.fixture
def world():
    return World()


@pytest.fixture
def other_world():
    return World()


@pytest.fixture
def noise():
    """Text that does not compress away."""
    generator = random.Random(0)
    return lambda size: generator.randbytes(size // 2).hex()


@pytest.fixture
def fill(noise):
    """Writes one of everything, with segments and blobs. `word` is in all content."""
    from s3store import Plan, Run, ToolCall

    def fill(archive, word="secret"):
        archive.plans.save(Plan(id="p", query=word, data={"steps": [word]}))
        links = {"plan_id": "p", "conversation_id": "c"}
        archive.runs.save(Run(id="r", state="IN_PROGRESS", data={"text": word}, **links))
        archive.runs.update("r", state="COMPLETE")
        archive.runs.add_tool_call("r", ToolCall(tool_name="search", input=word, step=1))
        messages = [{"role": "user", "text": word + noise(2000)} for _ in range(100)]
        archive.conversations.extend("c", messages, metadata={"title": word})
        archive.conversations.append("c", {"role": "assistant"}, parts=[word], id="last")
        archive.artifacts.put("c", "a/b.txt", word + " one")
        archive.artifacts.put("c", "a/b.txt", word + " two", "text/plain", keep_previous=True)
        archive.outputs.save("owned", word, conversation_id="c")
        archive.outputs.save("o", word)
        for n in range(3):
            archive.checkpoints.save("t", f"k{n}", {"n": n, "text": word})
        archive.stores.open("s")["key"] = word
        archive.stores.reserved("memory")["key"] = word
        archive.close()
        return archive

    return fill
