"""Every collection and upkeep job, called directly and with `await`, from one table."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

import s3store
from benchmarks.work.messages import message, messages
from s3store import NewMemory, Plan, Run, ToolCall
from tests.support.prose import prose

REPEATS = 3


def fill(bench, size):
    """Returns the length of the large records, and the text of the large artifact and output."""
    held = bench.size(size)
    text, template = prose(0, held * 10_000), bench.folder / f"template-{held}"
    if not template.exists():
        _build(template, held, text)
    with s3store.open(template) as source, s3store.open(**bench.options(direct=True)) as archive:
        source.copy(archive)
    return held, text


def _build(folder, held, text):
    """A large record of each kind, named `c`, `r` and so on, and some small ones."""
    notes = [prose(n) for n in range(held)]
    with s3store.open(f"memory://{folder.name}") as a:
        for n in range(max(held // 10, REPEATS)):
            a.conversations.append(f"small{n}", message(n))
            a.artifacts.put("c", f"small{n}", prose(n))
            a.plans.save(Plan(id=f"p{n}", query=f"Question {n}", data=prose(n)))
            a.runs.save(Run(id=f"small{n}", state="FAILED", data=prose(n)))
            a.checkpoints.save(f"small{n}", "k0", prose(n))
            a.outputs.save(f"small{n}", prose(n))
            a.stores.open(f"small{n}")["k0"] = prose(n)
        a.runs.save(Run(id="r", state="IN_PROGRESS", data={"notes": notes}))
        for n in range(held):
            a.conversations.append("c", message(n), id=f"m{n}")
            a.runs.add_tool_call("r", ToolCall(id=f"x{n}", tool_name="read", output=prose(n)))
            a.checkpoints.save("t", f"k{n}", notes[: n + 1], parent=f"k{n - 1}" if n else None)
        a.plans.save(Plan(id="p", query="Question", data=notes))
        a.stores.open("s").update({f"k{n}": note for n, note in enumerate(notes)})
        a.artifacts.put("c", "big", text, "text/plain")
        a.outputs.save("o", text)
        a.memories.open("m").write(NewMemory(("ann",), f"k{n}", v) for n, v in enumerate(notes))
        a.workspaces.open("c").write_many({f"{n % 10}/{n}.py": v for n, v in enumerate(notes)})
        a.retention.set(runs=timedelta(days=90))
        a.copy(folder)


def _reads(held, text):
    """Name -> a call, and what must be true of its result."""
    notes, some = [prose(n) for n in range(held)], bool
    return {
        "conversations.messages": (
            lambda a: a.conversations.messages("c"),
            lambda found: [m.data for m in found] == messages(0, held),
        ),
        "conversations.messages, last 20": (lambda a: a.conversations.messages("c", last=20), some),
        "conversations.message": (
            lambda a: a.conversations.message("c", "m0"),
            lambda found: found.data == message(0),
        ),
        "conversations.list": (lambda a: a.conversations.list(), some),
        "artifacts.get": (lambda a: a.artifacts.get("c", "big"), lambda f: f.data == text.encode()),
        "artifacts.list": (lambda a: a.artifacts.list("c"), some),
        "plans.get": (lambda a: a.plans.get("p"), lambda found: found.data == notes),
        "plans.find": (lambda a: a.plans.find("Question 1"), lambda found: found[0].id == "p1"),
        "runs.get": (lambda a: a.runs.get("r"), lambda found: found.data == {"notes": notes}),
        "runs.list": (lambda a: a.runs.list(state="FAILED"), some),
        "runs.history": (lambda a: a.runs.history("r"), some),
        "runs.tool_calls": (lambda a: a.runs.tool_calls("r"), lambda found: len(found) == held),
        "checkpoints.get": (lambda a: a.checkpoints.get("t"), lambda found: found.state == notes),
        "checkpoints.history": (lambda a: a.checkpoints.history("t"), lambda f: len(f) == held),
        "checkpoints.list": (lambda a: a.checkpoints.list(), some),
        "outputs.get": (lambda a: a.outputs.get("o"), lambda found: found == text),
        "outputs.read, 100 lines": (
            lambda a: a.outputs.read("o", offset=100, limit=100),
            lambda found: found and found in text,
        ),
        "outputs.list": (lambda a: a.outputs.list(), some),
        "store.get": (lambda a: a.stores.open("s").get("k0"), lambda found: found == notes[0]),
        "store.items": (lambda a: a.stores.open("s").items(), lambda found: len(found) == held),
        "stores.list": (lambda a: a.stores.list(), some),
        "readable": (lambda a: a.readable("c"), lambda found: [m.text for m in found] == notes),
        "follow": (lambda a: a.follow("c", timeout=0), lambda found: len(found) == held),
        "outputs.read_bytes": (
            lambda a: a.outputs.read_bytes("o", start=9000, size=1000),
            lambda found: found.text == text[9000:10_000],
        ),
        "outputs.grep": (lambda a: a.outputs.grep("o", "import", limit=100), some),
        "memories.search": (lambda a: a.memories.open("m").search(("ann",)), some),
        "workspace.read": (
            lambda a: a.workspaces.open("c").read("0/0.py"),
            notes[0].encode().__eq__,
        ),
        "workspace.grep": (lambda a: a.workspaces.open("c").grep("import"), some),
        "search": (lambda a: a.search("import"), some),
        "sql": (
            lambda a: a.sql("select count(*) from tool_calls"),
            lambda found: found.fetchone() == (held,),
        ),
    }


def _writes(held, text):
    """Name -> a call, which is told how often it has been made."""
    notes, data = [prose(n) for n in range(held + REPEATS)], text.encode()
    states = ("NEED_CLARIFICATION", "IN_PROGRESS")

    def checkpoint(a, n):
        return a.checkpoints.save("t", f"k{n}", notes[: n + 1], parent=f"k{n - 1}")

    return {
        "conversations.append": lambda a, i: a.conversations.append("c", message(held + i)),
        "conversations.set_part": lambda a, i: a.conversations.set_part("c", "m0", "p", message(i)),
        "conversations.update": lambda a, i: a.conversations.update("c", {"title": i}),
        "conversations.fork": lambda a, i: a.conversations.fork("c", f"fork{i}"),
        "conversations.delete": lambda a, i: a.conversations.delete(f"fork{i}"),
        "artifacts.put": lambda a, i: a.artifacts.put("c", f"new{i}", data),
        "artifacts.delete": lambda a, i: a.artifacts.delete("c", f"new{i}"),
        "plans.save": lambda a, i: a.plans.save(Plan(id=f"new{i}", query="New", data=notes)),
        "runs.update": lambda a, i: a.runs.update("r", data={"notes": notes[: held + i + 1]}),
        "runs.update, new state": lambda a, i: a.runs.update("r", state=states[i % 2]),
        "runs.add_tool_call": lambda a, i: a.runs.add_tool_call("r", ToolCall(tool_name="read")),
        "checkpoints.save": lambda a, i: checkpoint(a, held + i),
        "checkpoints.add_writes": lambda a, i: a.checkpoints.add_writes("t", "k1", {f"w{i}": i}),
        "checkpoints.fork": lambda a, i: a.checkpoints.fork("t", f"fork{i}"),
        "checkpoints.prune": lambda a, i: a.checkpoints.prune(f"fork{i}", keep_last=1),
        "outputs.truncate": lambda a, i: a.outputs.truncate(text),
        "store.update": lambda a, i: a.stores.open("s").update({f"new{i}": notes[i]}),
        "store.transact": lambda a, i: a.stores.open("s").transact(lambda s: s.pop(f"k{i}", None)),
        "memories.write": lambda a, i: a.memories.open("m").write([NewMemory(("ann",), "new", i)]),
        "workspace.write": lambda a, i: a.workspaces.open("c").write("new", notes[i]),
        "retention.hold": lambda a, i: a.retention.hold("run", f"small{i}"),
    }


def _upkeep(bench):
    scratch = bench.folder / f"{bench.prefix}-{bench.local}"
    return {
        "du": lambda a: a.du(),
        "index": lambda a: a.index(),
        "check": lambda a: a.check(),
        "gc": lambda a: a.gc(),
        "export": lambda a: a.export(f"{scratch}-export"),
        "copy to a folder": lambda a: a.copy(f"{scratch}-copy"),
    }


async def _settled(result):
    result = await result if inspect.isawaitable(result) else result
    if isinstance(result, s3store.Checkpoint):
        _ = result.state  # Made only when it is asked for.
    if isinstance(result, AsyncIterator):
        return [item async for item in result]
    return list(result) if isinstance(result, Iterator) else result


async def _tour(bench, size, face, upkeep):
    held, text = fill(bench, size)
    s3store.open("memory://").sql("from runs")  # So that importing DuckDB is not timed.
    for label, (call, holds) in _reads(held, text).items():
        with bench.archive(connections=8) as archive:
            for _ in range(REPEATS):
                with bench.timed(label):
                    found = await _settled(call(face(archive)))
                assert holds(found), label
    for label, call in upkeep.items():
        with bench.archive() as archive, bench.timed(label):
            report = await _settled(call(face(archive)))
        assert not getattr(report, "failures", None), label
    for label, call in _writes(held, text).items():
        with bench.archive(connections=8) as archive:
            for i in range(REPEATS):
                with bench.timed(label):
                    await _settled(call(face(archive), i))
    with bench.archive(direct=True) as a:
        notes = [prose(n) for n in range(held + REPEATS)]
        assert [m.data["content"] for m in a.conversations.messages("c")] == notes
        assert a.runs.get("r").data["notes"] == a.checkpoints.get("t").state == notes
        assert a.stores.open("s")["new0"] == notes[0]


def blocking(bench, size):
    asyncio.run(_tour(bench, size, lambda archive: archive, _upkeep(bench)))


def awaited(bench, size):
    # An awaited upkeep job is the same job on another thread, so one stands for them all.
    asyncio.run(_tour(bench, size, lambda archive: archive.aio, {"du": _upkeep(bench)["du"]}))
