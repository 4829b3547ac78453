"""Replays one race exactly, on one thread: a test says what happens at a client's next request."""

from functools import partial

from s3store import names
from s3store.archive import Archive
from s3store.buckets.base import Transient
from s3store.buckets.memory import MemoryBucket
from s3store.journal import sweep
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.settings import Settings
from tests.simulation.scheduler import START, Inline


class Stage(Inline):
    """One bucket and one clock, which only sleeping moves."""

    def __init__(self):
        self.time = START
        self.server = MemoryBucket(self.monotonic)
        self.daemons, self.in_flight, self._tokens = [], [], 0

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def event(self):
        return _Event(self)

    def random(self):
        return 1.0

    def token(self):
        self._tokens += 1
        return f"{self._tokens:016x}"

    def daemon(self, job):
        self.daemons.append(job)

    def background(self, chore):
        chore()

    def drain(self):
        pass

    def client(self, skew=0, **settings):
        """A process of its own, with its own cache."""
        engine = Engine(_Scripted(self.server, skew), self, Settings(url="memory://", **settings))
        engine.prepare_to_write()
        return Archive(engine)

    def objects(self):
        """All segments, blobs and markers."""
        listed = self.server.page("").objects
        return [entry for entry in listed if entry.key.startswith(("objects/", "marks/"))]

    def sweep(self, archive, id="c", min_age=0):
        return sweep.sweep(journal(archive, id), self.objects(), min_age)

    def delayed(self, send):
        """A step: no reply comes, and the request stays on its way until `land`."""
        self.in_flight.append(send)
        raise Transient("timed out")

    def land(self):
        return self.in_flight.pop(0)()


def journal(archive, id="c"):
    return Journal(archive._engine, names.ROOT.address("conversations", id))


def head(archive, id="c"):
    return journal(archive, id).read(lambda view: view.head)


def texts(archive, id="c"):
    return [message.data for message in archive.conversations.messages(id)]


def script(archive, verb, *steps):
    """Each step is given one of the client's next requests of that kind, to send or not."""
    archive._engine.client.bucket.steps.setdefault(verb, []).extend(steps)


def before(action):
    def step(send):
        action()
        return send()

    return step


def lost_reply(meanwhile=lambda: None):
    def step(send):
        send()
        meanwhile()
        raise Transient("the connection dropped")

    return step


def failing(error):
    def step(send):
        raise error

    return step


class _Event:
    """No other thread could set it, so a wait just lets its time pass."""

    def __init__(self, stage):
        self._stage, self._is_set = stage, False

    def set(self):
        self._is_set = True

    def wait(self, timeout):
        if not self._is_set:
            self._stage.sleep(timeout)
        return self._is_set


class _Scripted:
    def __init__(self, server, skew):
        self._server, self._skew, self.steps = server, skew, {}

    def now(self):
        return self._server.now() + self._skew

    def __getattr__(self, verb):
        def request(*args, **options):
            send = partial(getattr(self._server, verb), *args, **options)
            return self.steps[verb].pop(0)(send) if self.steps.get(verb) else send()

        return request
