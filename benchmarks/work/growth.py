"""Archives that grow in one direction each. A cost that grows faster than they do is a cliff."""

import time

from benchmarks.work.interfaces import OPENING
from benchmarks.work.messages import message, messages
from benchmarks.work.tour import Tour, counts, has
from s3store import ModelCall, NewMemory, NewMessage, ToolCall
from tests.support.prose import prose

FAILURES = "select count(*) from tool_calls where error is not null"


def _calls(count):
    """The calls of a run, in which every tenth tool fails."""
    tools = [
        ToolCall(
            id=f"x{n}",
            tool_name=f"tool{n % 7}",
            output=prose(n, 300),
            error=None if n % 10 else "Timeout",
            duration=0.1,
        )
        for n in range(count)
    ]
    models = [ModelCall(model="small", input_tokens=100, output_tokens=10)] * count
    return {"tool_calls": tools, "model_calls": models}


def _fill_users(archive, count):
    for n in range(count):
        user = archive.scope(f"tenant{n // 20}", f"user{n}")
        user.conversations.extend("c", [*messages(n, n + 4), f"Order qx{n}"])
        user.runs.upsert("r", state="COMPLETE", conversation_id="c", **_calls(10))


def users(bench, count):
    """A scope for each user, 20 to a tenant, with one conversation and one run."""
    tour = Tour(bench, _fill_users, count := bench.size(count))
    for remark in (", no catalog", ""):
        if not remark:
            tour.call("index", lambda a: a.index(), counts("run", count))
        tour.call(f"search{remark}", lambda a: a.search("qx1").items, has(1))
        tour.call(f"sql{remark}", lambda a: a.sql(FAILURES).fetchone(), (count,).__eq__)
        tour.page("overview", "tool0", remark)
        tour.page("overview?read=all", f"{count * 1100:,}", remark)
    tour.call("search one user", lambda a: a.scope("tenant0", "user1").search("qx1").items, has(1))
    tour.page("search?q=qx1", "user1")
    tour.page("scopes", "tenant0")
    tour.command("stats", "tool0")
    for format in ("jsonl", "parquet"):
        export = lambda a: a.export(f"{tour.scratch}.{format}", format=format)  # noqa: B023, E731
        tour.call(f"export {format}", export, counts("messages", count * 5))
    backup = f"{tour.scratch}.backup"
    tour.call("copy", lambda a: a.copy(backup), counts("run", count))
    tour.call("copy again", lambda a: a.copy(backup), lambda found: found.unchanged == 2 * count)
    tour.call("gc", lambda a: a.gc(), lambda report: report.ok)
    tour.call("erase one user", lambda a: a.scope("tenant0", "user1").erase(), counts("run", 1))


def _fill_runs(archive, count):
    for n in range(count):
        archive.runs.upsert(f"r{n}", state="COMPLETE", parent_id="r", **_calls(10))
    archive.runs.upsert("r", state="COMPLETE", **_calls(count * 10))


def long_run(bench, count):
    """One run with so many children, and ten times as many calls of tools and of models."""
    tour = Tour(bench, _fill_runs, count := bench.size(count))
    tour.call("runs.details", lambda a: a.runs.details("r").tool_calls, has(count * 10))
    tour.call("runs.list of children", lambda a: a.runs.list(parent_id="r").items, bool)
    tour.call(
        "runs.add_tool_call", lambda a: a.runs.add_tool_call("r", ToolCall(tool_name="t")), bool
    )
    tour.page("run?id=r", "small")
    tour.page("call?run=r&id=x1", "tool1")
    tour.page("overview?read=all", f"{count * 2200:,}", ", no catalog")
    tour.command("runs show r", "tool0")


def _fill_chat(archive, count):
    for start in range(0, count, 100):
        numbers = range(start, min(start + 100, count))
        archive.conversations.extend("c", [NewMessage(message(n), id=f"m{n}") for n in numbers])
    for n in range(count // 10):
        state = {"messages": messages(0, n + 1)}
        archive.checkpoints.save("t", f"k{n}", state, parent=f"k{n - 1}" if n else None)


def long_chat(bench, count):
    """One conversation of so many messages, and a thread that gained a tenth of them singly."""
    tour = Tour(bench, _fill_chat, count := bench.size(count, least=40))
    for id, page, length in (("c", "conversation", count), ("t", "thread", count // 10)):
        for label, call, holds in (
            ("readable", lambda a, id=id: a.readable(id), has(length)),
            ("readable, last 2", lambda a, id=id: a.readable(id, last=2), has(2)),
            ("follow", lambda a, id=id: [*a.follow(id, timeout=0)], has(length)),
        ):
            tour.call(f"{label}, {page}", call, holds)
        tour.page(f"{page}?id={id}", "assistant")
        tour.command(f"show {id}", OPENING)
    tour.page("conversation?id=c&at=m20", "m20")
    tour.page("checkpoints?id=t", "id=k")
    tour.call("index", lambda a: a.index(), counts("thread", 1))
    tour.call("search a common word", lambda a: a.search("the").items, bool)
    tour.call("search an absent phrase", lambda a: a.search('"the if the"').items, has(0))
    tour.call("fork", lambda a: a.conversations.fork("c", "fork", at="m20"), bool)


def _fill_edits(archive, count):
    files = archive.workspaces.open("c")
    for n in range(count):
        archive.conversations.append("c", message(n, 100), id=f"m{n}")
        files.write(f"src/{n % 20}/{n % (count // 2)}.py", f"# edit {n}\n{prose(n, 3000)}")


def many_edits(bench, count):
    """A workspace with so many snapshots, each of which wrote one file."""
    tour = Tour(bench, _fill_edits, count := bench.size(count, least=40))

    def files(archive):
        return archive.workspaces.open("c")

    tour.call("write", lambda a: files(a).write("new", "new"), bool)
    tour.call("snapshots", lambda a: files(a).snapshots(), has(count + 1))
    tour.call("grep", lambda a: files(a).grep(f"# edit {count - 1}$"), has(1))
    for at in (None, "m3"):
        restore = lambda a: files(a).restore(f"{tour.scratch}.{at}", at=at).written  # noqa: B023, E731
        tour.call("restore" + " an early one" * bool(at), restore, bool)
    tour.page("conversation?id=c", "assistant")
    tour.page("snapshots?conversation=c", "snapshot=")
    tour.page("file-changes?conversation=c", "new")
    tour.call("fork", lambda a: a.conversations.fork("c", "fork", at=f"m{count // 2}"), bool)
    tour.call("prune", lambda a: files(a).prune(keep=1), count.__eq__)


def many_files(bench, count):
    """A folder of so many files of 1 KB, a hundred to a subfolder."""
    tour, count = Tour(bench), bench.size(count)
    for n in range(count):
        (path := tour.scratch / f"{n // 100}/{n}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"# file {n}\n{prose(n)}")

    def files(archive):
        return archive.workspaces.open("c")

    def snapshot(label):
        tour.call(label, lambda a: files(a).snapshot(tour.scratch).files, count.__eq__)

    snapshot("snapshot")
    path.write_text("# edited")
    snapshot("snapshot after an edit")
    tour.call("read", lambda a: files(a).read("0/0.py"), lambda data: data.startswith(b"# file 0"))
    tour.call("write", lambda a: files(a).write("0/0.py", "# edited"), bool)
    tour.call("list a folder", lambda a: files(a).list("0"), has(min(count, 100)))
    tour.call("glob", lambda a: files(a).glob("**/1.py"), has(1))
    tour.call("grep", lambda a: files(a).grep("^# edited$"), has(2))
    tour.call("restore", lambda a: files(a).restore(f"{tour.scratch}.out").written, bool)
    tour.page("conversation?id=c", "files")
    tour.page("files?conversation=c&path=0", "0.py")
    tour.page("file-changes?conversation=c", "0.py")
    tour.call("index", lambda a: a.index(), counts("conversation", 1))
    tour.call("search", lambda a: a.search("edited 0.py").items, bool)
    tour.call("search an absent phrase", lambda a: a.search('"py py file"').items, has(0))


def _fill_outputs(archive, size):
    text = prose(0, size) + " needle"
    archive.outputs.save("line", text.replace("\n", " "), conversation_id="c")
    archive.outputs.save("lines", text.replace(" ", "\n"), conversation_id="c")


def large_outputs(bench, size):
    """Two outputs of so many bytes: one is a single line, and one has a line for each word."""
    tour = Tour(bench, _fill_outputs, size := bench.size(size, least=1000))
    for id in ("line", "lines"):
        own = {"id": id, "conversation_id": "c"}
        for label, call, holds in (
            ("read the end", lambda a, o=own: a.outputs.read_bytes(**o, start=size).text, has(7)),
            ("grep", lambda a, o=own: a.outputs.grep(**o, pattern="needle$", context=3), has(1)),
            ("grep, 100 hits", lambda a, o=own: a.outputs.grep(**o, pattern="e", limit=100), bool),
        ):
            tour.call(f"{label}, `{id}`", call, holds)
        tour.page(f"output?conversation=c&id={id}", "import")
    tour.call("index", lambda a: a.index(), counts("conversation", 1))
    tour.call("search", lambda a: a.search("needle").items, has(2))


def _fill_memories(archive, count):
    notes = archive.memories.open("notes")
    notes.write([NewMemory(("users", f"u{n}"), "k", {"n": n}) for n in range(count)])
    notes.write([NewMemory(("all",), f"k{n}", {"n": prose(n, 200)}) for n in range(count * 10)])


def many_memories(bench, count):
    """So many namespaces of one item, and one with ten times as many items."""
    tour = Tour(bench, _fill_memories, count := bench.size(count, least=10))

    def notes(archive):
        return archive.memories.open("notes")

    for prefix in ("users", "all"):
        for label, where, length in (("", None, 10), (" for nothing", lambda _: False, 0)):
            search = lambda a: notes(a).search((prefix,), where=where, limit=10)  # noqa: B023, E731
            tour.call(f"search `{prefix}`{label}", search, has(length))
    tour.call("write", lambda a: notes(a).write([NewMemory(("all",), "new", 1)]), lambda _: True)
    tour.call("namespaces", lambda a: notes(a).namespaces(limit=10), has(10))
    tour.call("namespaces, one level", lambda a: notes(a).namespaces(depth=1), has(2))
    tour.page("memories", "notes")
    tour.page("memory?id=notes.all", "new")


def _fill_old(archive, count):
    for n in range(count):
        archive.conversations.extend(f"c{n}", messages(n, n + 4))


def trash(bench, count):
    """So many conversations, which all expire."""
    tour = Tour(bench, _fill_old, count := bench.size(count))
    everything = counts("conversation", count)
    bench.archive(direct=True).retention.set(conversations="1s")
    time.sleep(3)
    tour.call("gc", lambda a: a.gc(), everything)
    tour.call("conversations.list", lambda a: a.conversations.list().items, has(0))
    tour.call("search", lambda a: a.search("the").items, has(0))
    tour.call("trash.list", lambda a: a.trash.list(), has(count))
    tour.page("trash", "c1")
    tour.call("restore one", lambda a: a.trash.restore("conversation", "c0"), bool)
    tour.call(
        "restore all", lambda a: a.trash.restore(since="1h"), counts("conversation", count - 1)
    )
