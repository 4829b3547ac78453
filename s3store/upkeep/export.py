"""JSON Lines for query engines: a folder for each table, with fixed columns.

Free-form values are JSON text. Engines infer a table's types from its first rows, and no two
frameworks' messages have one shape.
"""

import codecs
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TypeVar

from s3store import codec, names
from s3store.collections._base import Collection, moment
from s3store.collections._copies import Copies
from s3store.collections._files import FilePath, Progress
from s3store.collections._text import Text
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints
from s3store.collections.conversations import Conversations
from s3store.collections.plans import Plans
from s3store.collections.runs import Runs
from s3store.collections.stores import Store
from s3store.errors import InvalidValueError
from s3store.journal.blobs import Blob
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.kept import rule_of
from s3store.journal.view import View
from s3store.names import Kind
from s3store.upkeep import inventory, kept
from s3store.upkeep.inventory import Stock
from s3store.upkeep.reports import Report
from s3store.upkeep.work import NOUNS, Work, log

T = TypeVar("T")
C = TypeVar("C", bound=Collection)
Rows = Iterator[tuple[str, dict[str, Any]]]
"""Each with the name of its table."""

FILE_BYTES = 256 * 2**20
_SPOOL_BYTES = 2**20
_MESSAGES = 500
_ONE_READ = 64 * 1024
_FREE_FORM = {"data", "input", "logs", "metadata", "output", "parts", "writes"}


def export(engine: Engine, scope: names.Scope, folder: FilePath, progress: Progress) -> Report:
    if re.match(r"\s*$|\w+://", os.fspath(folder)):
        raise InvalidValueError("An export goes into a local folder. Upload it from there.")
    root = Path(folder).expanduser()
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise InvalidValueError(f"{root} is not an empty folder. Two exports must not mix.")
    inventory.require_archive(engine)
    work = Work(engine, scope, progress)
    found = work.take()
    stocks = [stock for stock in found.journals if stock.live and stock.address.kind in _TABLES]
    work.expect(len(stocks) + len(found.outputs))
    root.mkdir(parents=True, exist_ok=True)

    def journal(stock: Stock) -> _Spool:
        def reader(view: View) -> _Spool:
            own = _TABLES[view.address.kind](_Pinned(engine, view))
            rows = chain(own, _kept(view)) if view.facts else ()
            return _Spool(root, work.path(view.address.scope.slugs), rows)

        try:
            return work.read(stock.address, reader)
        finally:
            work.forget(stock.address)

    def output(copies: Copies) -> _Spool:
        key, size = copies.newest.key, copies.newest.size
        text = inventory.text(engine, key, size)
        work.learn(text.scope)
        rows = _output(engine, key, size, text, copies.key.saved)
        return _Spool(root, work.path(copies.key.scope.slugs), rows)

    with _Files(root) as files:
        for spool in work.through(journal, stocks):
            files.add(spool)
        for spool in work.through_outputs(output, found.outputs):
            files.add(spool)
    size = files.publish()
    log.info("export: %s, %d bytes", dict(files.counts), size)
    return Report(counts=dict(sorted(files.counts.items())), bytes=size, failures=work.failures())


class _Pinned(Journal):
    """One head for all reads, so that a record's rows agree and cost one request."""

    def __init__(self, engine: Engine, view: View) -> None:
        super().__init__(engine, view.address)
        self.view = view

    def read(self, reader: Callable[[View], T], *, listed_etag: str = "") -> T:
        return reader(self.view)

    def through(self, collection: type[C]) -> C:
        pinned = collection(self.engine, self.address.scope)
        pinned._journal = lambda id: self  # type: ignore[method-assign]
        return pinned


def _conversation(journal: _Pinned) -> Rows:
    view, chats = journal.view, journal.through(Conversations)
    owner = {"conversation_id": view.id}
    yield "conversations", _columns(chats.get(view.id))
    position, after = 0, None
    while messages := chats.messages(view.id, first=_MESSAGES, after=after):
        for message in messages:
            yield "messages", owner | {"position": position} | _columns(message)
            position, after = position + 1, message.id
    for message in chats.dropped(view.id):
        yield "dropped_messages", owner | _columns(message)
    for artifact in journal.through(Artifacts).list(view.id):
        yield "artifacts", owner | _columns(artifact)
    for row in view["outputs"].rows():
        blob = Blob(view, row)
        text = inventory.text(journal.engine, blob.key, blob.size)
        yield from _output(journal.engine, blob.key, blob.size, text, blob.fields["saved"], view.id)


def _plan(journal: _Pinned) -> Rows:
    yield "plans", _columns(journal.through(Plans).get(journal.view.id))


def _run(journal: _Pinned) -> Rows:
    id, runs = journal.view.id, journal.through(Runs)
    run = runs.get(id)
    yield "runs", _columns(run) | {"state": str(run.state)}
    for position, call in enumerate(runs.tool_calls(id)):
        step = {"step": None if call.step is None else str(call.step)}
        yield "tool_calls", {"run_id": id, "position": position} | _columns(call) | step
    for name in (row.key for row in journal.view["values"].rows(values=False)):
        yield "run_values", {"run_id": id, "name": name, "value": _json(runs.value(id, name))}


def _thread(journal: _Pinned) -> Rows:
    id, checkpoints = journal.view.id, journal.through(Checkpoints)
    logs: set[tuple[str, str]] = set()
    for checkpoint in checkpoints.history(id, namespace=None):
        logs.update((checkpoint.namespace, name) for name in checkpoint.logs)
        yield "checkpoints", _columns(checkpoint) | {"state": _json(checkpoint.state)}
    for namespace, name in sorted(logs):
        which = {"thread_id": id, "namespace": namespace, "name": name}
        for position, entry in enumerate(checkpoints.log(id, name, namespace=namespace)):
            yield "checkpoint_logs", which | {"position": position, "data": _json(entry)}


def _store(table: str, journal: _Pinned) -> Rows:
    for key, value in Store(journal).items():
        yield table, {"store": journal.view.id, "key": key, "value": _json(value)}


def _kept(view: View) -> Rows:
    owner = {"kind": NOUNS[view.address.kind], "record_id": view.id}
    items = kept.items(view)[::-1]
    while items:  # Each is let go once it is written: values that share patches are large apart.
        item = items.pop()
        yield "kept", owner | _columns(item) | {"value": _json(item.value)}
        if rule_of(item.section).text_blobs:
            parts = codecs.iterdecode(kept.content(view, item.id)[1], "utf-8", "surrogatepass")
            for number, part in enumerate(parts):
                yield "kept_output_parts", owner | {"id": item.id, "part": number, "text": part}


_TABLES: dict[Kind, Callable[[_Pinned], Rows]] = {
    Kind.CONVERSATION: _conversation,
    Kind.PLAN: _plan,
    Kind.RESERVED: partial(_store, "reserved"),
    Kind.RUN: _run,
    Kind.STORE: partial(_store, "stores"),
    Kind.THREAD: _thread,
}


def _output(
    engine: Engine, key: str, size: int, text: Text, saved: float, owner: str | None = None
) -> Rows:
    """The text goes in parts, because engines limit the length of a line."""
    which = {"conversation_id": owner, "id": text.id}
    yield "outputs", which | {"size": text.size, "lines": text.lines, "saved_at": moment(saved)}
    if text.size <= _ONE_READ:
        parts: Iterable[str] = [text.whole()]
    else:
        blocks = Text.decode(key, engine.client.download(key, size))
        parts = codecs.iterdecode(blocks, "utf-8", "surrogatepass")
    for number, part in enumerate(parts):
        yield "output_parts", which | {"part": number, "text": part}


def _columns(record: Any) -> dict[str, Any]:
    fields = getattr(record, "__dataclass_fields__", None) or vars(record)
    values = {name: getattr(record, name) for name in fields if not name.startswith("_")}
    return {name: _json(v) if name in _FREE_FORM else v for name, v in values.items()}


def _json(value: Any) -> str:
    return codec.dump_tree(codec.to_jsonable(value)).decode()


class _Spool:
    """One record's lines. They reach the tables only once all of the record has been read."""

    def __init__(
        self, folder: Path, scope: tuple[str, ...], rows: Iterable[tuple[str, dict[str, Any]]]
    ) -> None:
        self.tables: dict[str, IO[bytes]] = {}
        self.counts: Counter[str] = Counter()
        with ExitStack() as on_error:
            for table, row in rows:
                if table not in self.tables:
                    spool = on_error.enter_context(
                        SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))
                    )
                    self.tables[table] = spool
                times = {k: _time(v) for k, v in row.items() if isinstance(v, datetime)}
                line = codec.dump_tree(codec.to_jsonable({"scope": scope, **row, **times}))
                self.tables[table].write(line + b"\n")
                self.counts[table] += 1
            on_error.pop_all()


def _time(time: datetime) -> str:
    """One form for every row, which all engines read as a timestamp in UTC."""
    aware = time if time.tzinfo else time.replace(tzinfo=UTC)
    return aware.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class _Files(ExitStack):
    """The tables' files, which are hidden until all are whole."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._open: dict[str, IO[bytes]] = {}
        self._paths: list[Path] = []
        self.counts: Counter[str] = Counter()

    def add(self, spool: _Spool) -> None:
        self.counts += spool.counts
        for table, lines in spool.tables.items():
            if table not in self._open or self._open[table].tell() >= FILE_BYTES:
                self._start(table)
            with lines:
                lines.seek(0)
                shutil.copyfileobj(lines, self._open[table])

    def publish(self) -> int:
        """Returns the bytes written."""
        return sum(
            path.rename(path.with_name(path.stem[1:])).stat().st_size for path in self._paths
        )

    def _start(self, table: str) -> None:
        if table in self._open:
            self._open[table].close()
        folder = self._root / table
        folder.mkdir(exist_ok=True)
        number = sum(path.parent == folder for path in self._paths)
        self._paths.append(folder / f".part-{number:05}.jsonl.tmp")
        self._open[table] = self.enter_context(self._paths[-1].open("xb"))
