"""An HTTP proxy in front of an S3 server that counts requests and makes faults.

    with Proxy(endpoint, latency=0.02) as wire:     # clients use wire.endpoint
        with wire.measure() as cost:
            ...
        cost.requests, cost.trips, cost.sent, cost.received, cost.log
        with wire.faults(drop=0.1, errors={503: 0.05, 409: 0.05}):
            ...
        with wire.faults(rule=once(DROP_REPLY, lambda request: request.method == "PUT")):
            ...

`Faults` lists the settings. A benchmark passes `process=True`, so that the proxy does not share
an interpreter with what is timed.
"""

import asyncio
import gc
import os
import pickle
import random
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import EnvProvider

CHUNK = 1 << 20
HELD_TRIPS = 8
CODES = {409: "ConditionalRequestConflict", 412: "PreconditionFailed", 503: "SlowDown"}

DROP_REQUEST = "close the connection without forwarding"
DROP_REPLY = "forward, then close the connection without a reply"
TRUNCATE = "forward, then close the connection half way through the reply's body"


@dataclass
class Reply:
    """An answer in place of the server's: an S3 error with `code`, unless `body` is given."""

    status: int
    code: str = ""
    body: bytes | None = None
    headers: dict = field(default_factory=dict)
    forward: bool = False
    """Let the request land all the same."""


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: dict
    """Names are in lower case. A rule may change them."""
    body: bytes | None = field(default=None, repr=False)
    """Shown to a rule if it is at most `CHUNK` bytes, and not kept."""
    sent: int = 0
    received: int = 0
    status: int = 0
    """0 if the client got no reply."""
    trip: int = 0

    @property
    def is_write(self):
        return self.method not in ("GET", "HEAD")

    @property
    def is_list(self):
        return "list-type=" in self.query


@dataclass(frozen=True)
class Faults:
    latency: float = 0
    """Seconds added to each request."""
    bandwidth: float = 0
    """Bytes a second on each connection, if not 0."""
    drop: float = 0
    """The fraction of writes that land and get no reply."""
    errors: dict = field(default_factory=dict)
    """Status -> the fraction of requests refused with it. Only conditional PUTs get a 409."""
    strip_conditions: bool = False
    rule: Callable | None = None
    """Request -> None, a Reply, DROP_REQUEST, DROP_REPLY or TRUNCATE. It may block."""


def once(action, matches=lambda request: True, times=1):
    """A rule that applies `action` to the first `times` requests that match."""
    left = threading.Semaphore(times)
    return lambda request: action if matches(request) and left.acquire(blocking=False) else None


class Cost:
    """The requests of a `measure` block. Bytes are those of bodies."""

    def __init__(self, fetch, base):
        self._fetch, self._base = fetch, base

    @property
    def log(self):
        return self._fetch()

    @property
    def requests(self):
        return len(self.log)

    @property
    def trips(self):
        return max((request.trip - self._base for request in self.log), default=0)

    @property
    def sent(self):
        return sum(request.sent for request in self.log)

    @property
    def received(self):
        return sum(request.received for request in self.log)

    def __repr__(self):
        lines = (f"{r.trip - self._base} {r.method} {r.path}?{r.query}" for r in self.log[:50])
        return f"<{self.requests} requests in {self.trips} trips: {'; '.join(lines)}>"


class Proxy:
    def __init__(self, upstream, *, options=None, process=False, seed=0, **faults):
        self._arguments = (upstream, seed)
        self._options = options or {}
        self._process = process
        self._faults = Faults(**faults)
        self._asking = threading.Lock()

    def __enter__(self):
        if self._process:
            self._child = subprocess.Popen(
                [sys.executable, "-c", "from tests.support.proxy import _obey; _obey()"],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        else:
            self._server = _Server()
        self.endpoint = f"http://127.0.0.1:{self._ask('start', *self._arguments)}"
        self.options = {**self._options, "endpoint_url": self.endpoint}
        self.set()
        return self

    def __exit__(self, *_):
        if self._process:
            with self._child:
                self._child.kill()
        else:
            self._server.stop()

    @property
    def log(self):
        """Every request so far, in order of arrival."""
        return self._ask("since", 0)

    def set(self, **faults):
        """Change some `Faults` from now on."""
        self._faults = replace(self._faults, **faults)
        self._ask("configure", self._faults)

    @contextmanager
    def faults(self, **faults):
        """Change some `Faults` for a block."""
        before = vars(self._faults)
        self.set(**faults)
        try:
            yield
        finally:
            self.set(**before)

    @contextmanager
    def measure(self, quiet=0.15):
        """Count the requests of a block.

        A request is one trip deeper than the deepest reply that went out before it arrived. So
        that a slow client's parallel requests count once, the replies of the first `HELD_TRIPS`
        are held until none has arrived for `quiet` seconds. Pass 0 if trips don't matter.
        """
        start, base = self._ask("mark", quiet)
        cost = Cost(lambda: self._ask("since", start), base)
        if quiet:
            gc.disable()  # With many frameworks loaded, a full collection takes longer than that.
        try:
            yield cost
        finally:
            gc.enable()
            log = cost.log
            cost._fetch = lambda: log
            self._ask("mark", 0)

    def _ask(self, method, *arguments):
        if not self._process:
            return getattr(self._server, method)(*arguments)
        with self._asking:
            pickle.dump((method, arguments), self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)


def _obey():
    server = _Server()
    with suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(server, method)(*arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()


class _Server:
    def start(self, upstream, seed):
        self._upstream = urlsplit(upstream)
        self._random = random.Random(seed)
        self._faults = Faults()
        self._log = []
        self._answered = self._deepest = self._hold_until = self._quiet = self._last_arrival = 0
        self._ready = threading.Event()
        self._rules = ThreadPoolExecutor(64)
        self._thread = threading.Thread(target=asyncio.run, args=[self._run()], daemon=True)
        self._thread.start()
        self._ready.wait()
        return self._port

    def stop(self):
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()
        self._rules.shutdown(wait=False, cancel_futures=True)

    def configure(self, faults):
        self._faults = faults

    def mark(self, quiet):
        base = self._answered = self._deepest
        self._quiet, self._hold_until = quiet, base + HELD_TRIPS
        return len(self._log), base

    def since(self, start):
        return self._log[start:]

    async def _run(self):
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=CHUNK, backlog=512)
        self._port = server.sockets[0].getsockname()[1]
        self._ready.set()
        await self._stopped.wait()
        server.close()

    async def _serve(self, reader, writer):
        link = _Link(self._upstream)
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while await self._exchange(reader, writer, link):
                    pass
        finally:
            link.close()
            writer.close()

    async def _exchange(self, reader, writer, link):
        """Handle one request. Returns whether the connection stays open."""
        line, headers = await _read_head(reader)
        method, target, _ = line.split(" ")
        path, _, query = target.partition("?")
        request = Request(method, unquote(path), query, dict(headers), trip=self._answered + 1)
        request.sent = int(headers.get("content-length", 0))
        self._deepest = max(self._deepest, request.trip)
        self._last_arrival = self._loop.time()
        self._log.append(request)
        faults = self._faults

        if "expect" in headers:
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = _paced(_exactly(reader, request.sent), faults.bandwidth)
        if request.sent <= CHUNK:
            request.body = b"".join([chunk async for chunk in body])
            body = _whole(request.body)
        action = await self._decide(request, faults)
        request.body = None

        if action is DROP_REQUEST or (isinstance(action, Reply) and not action.forward):
            await _discard(body)
        else:
            status, answer, body = await link.send(request, target, headers, body)
            if action not in (None, TRUNCATE):
                await _discard(body)
        if isinstance(action, Reply):
            status, answer, body = _invent(action)
        await self._hold(request, faults)
        if action in (DROP_REQUEST, DROP_REPLY):
            return False

        request.status = status
        writer.write(_head(f"HTTP/1.1 {status} -", answer))
        async for chunk in _paced(body, faults.bandwidth):
            if action is TRUNCATE:
                chunk = chunk[: len(chunk) // 2]
            request.received += len(chunk)
            writer.write(chunk)
            await writer.drain()
            if action is TRUNCATE:
                return False
        return headers.get("connection") != "close"

    async def _decide(self, request, faults):
        conditions = {"if-match", "if-none-match"} & set(request.headers)
        conditions = conditions if request.method == "PUT" else ()
        if faults.strip_conditions:
            for name in conditions:
                del request.headers[name]
        if faults.rule and (
            action := await self._loop.run_in_executor(self._rules, faults.rule, request)
        ):
            return action
        for status, fraction in faults.errors.items():
            if (status != 409 or conditions) and self._random.random() < fraction:
                return Reply(status)
        return DROP_REPLY if request.is_write and self._random.random() < faults.drop else None

    async def _hold(self, request, faults):
        if faults.latency:
            await asyncio.sleep(faults.latency)
        while request.trip <= self._hold_until and request.trip > self._answered:
            if (left := self._last_arrival + self._quiet - self._loop.time()) <= 0:
                break
            due = self._loop.time() + (nap := min(left, 0.02))
            await asyncio.sleep(nap)
            if self._loop.time() > due + 0.05:  # The process stalled, and the client with it.
                self._last_arrival = self._loop.time()
        self._answered = max(self._answered, request.trip)


class _Link:
    """The connection to the server that belongs to one connection from a client."""

    def __init__(self, address):
        self._address = address
        self._reader = self._writer = None
        self._reusable = False

    def close(self):
        if self._writer:
            self._writer.close()

    async def send(self, request, target, signed, body):
        secure = self._address.scheme == "https"
        if not self._reusable or self._reader.at_eof() or self._reader.exception():
            self.close()
            port = self._address.port or (443 if secure else 80)
            self._reader, self._writer = await asyncio.open_connection(
                self._address.hostname, port, ssl=secure or None, limit=CHUNK
            )
        headers = request.headers | ({"host": self._address.netloc} if secure else {})
        if headers != signed and "authorization" in headers:
            headers = _signed_again(request.method, target, headers)
        headers.pop("expect", None)
        self._writer.write(_head(f"{request.method} {target} HTTP/1.1", headers))
        async for chunk in body:
            self._writer.write(chunk)
            await self._writer.drain()

        line, answer = await _read_head(self._reader)
        status = int(line.split(" ")[1])
        self._reusable = answer.pop("connection", "") != "close" and line.startswith("HTTP/1.1")
        if request.is_write and status >= 400:  # MinIO then hangs up without saying so.
            self._reusable = False
        if request.method == "HEAD" or status in (204, 304):
            return status, answer, _whole(b"")
        if "content-length" in answer:
            return status, answer, _exactly(self._reader, int(answer["content-length"]))
        chunked = answer.pop("transfer-encoding", None)
        data = await (_read_chunked(self._reader) if chunked else self._reader.read())
        return status, answer | {"content-length": len(data)}, _whole(data)


class _Signer(SigV4Auth):
    def _normalize_url_path(self, path):
        return path


def _signed_again(method, target, headers):
    """The signature covers the headers, so a server would refuse a request with changed ones."""
    region = headers["authorization"].split("/")[2]
    request = AWSRequest(method, f"http://{headers['host']}{target}", headers)
    _Signer(EnvProvider(os.environ).load(), "s3", region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


def _invent(reply):
    code = reply.code or CODES.get(reply.status, "Injected")
    body = f"<Error><Code>{code}</Code></Error>".encode() if reply.body is None else reply.body
    return reply.status, {"content-length": len(body), **reply.headers}, _whole(body)


def _head(line, headers):
    lines = [line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


async def _read_head(reader):
    line, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    pairs = (line.split(":", 1) for line in lines)
    return line, {name.lower(): value.strip() for name, value in pairs}


async def _read_chunked(reader):
    data = bytearray()
    while size := int((await reader.readuntil(b"\r\n")).split(b";")[0], 16):
        data += (await reader.readexactly(size + 2))[:-2]
    while await reader.readuntil(b"\r\n") != b"\r\n":
        pass
    return bytes(data)


async def _exactly(reader, size):
    while size:
        if not (chunk := await reader.read(min(size, CHUNK))):
            raise asyncio.IncompleteReadError(b"", size)
        size -= len(chunk)
        yield chunk


async def _whole(data):
    yield data


async def _discard(chunks):
    async for _ in chunks:
        pass


async def _paced(chunks, bandwidth):
    clock = asyncio.get_running_loop().time
    due = clock()
    async for chunk in chunks:
        if bandwidth and (due := due + len(chunk) / bandwidth) > clock() + 0.001:
            await asyncio.sleep(due - clock())
        yield chunk
