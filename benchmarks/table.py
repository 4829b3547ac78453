"""s3store against its peers: the rows, their targets, and how a row is judged."""

from dataclasses import dataclass, field, replace
from statistics import mean

from benchmarks import limits
from benchmarks.figures import duration, heading, milliseconds, number, size, typical, verdict
from benchmarks.stage import LATENCY

HEADING = heading(
    ["Work", "Against", "Ratio", "Target", "Result"], ["Measured", "CPU ms", "Requests", "Peak MB"]
)
"""Each pair is s3store / the peer."""


@dataclass(frozen=True)
class Line:
    """One comparison. Its target is to be `better` times better, or `within` times the peer."""

    work: str
    label: str
    peer: str
    better: float = 0
    within: float = 0
    ours: str = "s3store"
    measure: str = "median"
    """Or "mean", "cpu", "stored" or "requests"."""
    spare_trip: bool = False
    at_most: float = 0
    """A target for s3store's bytes or requests alone, whatever the peer's are."""
    bounds: dict = field(default_factory=dict)
    """Further targets for s3store alone, as `benchmarks.limits` names them."""
    tenth: int | None = None
    """From 0 to 9, to take only that tenth of the samples."""


@dataclass(frozen=True)
class Row:
    contenders: dict
    """Name -> a function in `benchmarks.work`, and its arguments."""
    lines: list
    weigh: bool = True
    """Whether to add up what is stored."""
    beyond: dict = field(default_factory=dict)
    """Name -> another contender, whose times are taken off that one's, sample by sample."""


LEVEL = 1.05
"""Times that are this close count as level."""
LINEAR = 11
"""Ten times the work may take so many times as long."""

_NOUNS = {"stored": "size", "cpu": "CPU", "requests": "requests"}
_SHOWN = {"stored": size, "requests": number}
_PAGE = "A page of conversations among 500"
_BY_ID = {"requests": 2, "cpu": 0.02}

PUT = "a bare boto3 PUT"
POOLED = "a bare boto3 PUT on 128 threads"
OBJECTS = "an object a message, 32 threads"
AS_STORED = "reading them as stored"
SESSIONS = "`S3SessionManager`, deprecated"
SNAPSHOTS = "`SnapshotSessionManager`, saving each message"
SNAPSHOT = "`SnapshotSessionManager` on `S3Storage`"
WINDOWED = "`SnapshotSessionManager`, which keeps only the window"
UNWINDOWED = "`SnapshotSessionManager`, keeping every message"
IN_MEMORY = "`InMemorySaver`"
POSTGRES = "`PostgresSaver` on loopback"
TRIPS = "two bare trips"
BATCHES = "an object a batch, 32 threads"
SAVER = "`langgraph-checkpoint-objectstorage`, zstd"
FLOOR = "`InMemorySaver` and a bare PUT a checkpoint"
FLAT = "the same chat without a subgraph"
RECORDS = "an object a value"
DOCUMENTS = "a whole document a save, zstd"
FSSPEC = "`FsspecArtifactService`"
MANAGED = "boto3's managed transfer"
CONTRIB = "`deepagents-contrib-aws`"
FEW_FILES = "2,000 files"
IMPORTS = "importing Typer and pydantic-settings"
ENGINES = "importing those, DuckDB and pyarrow"
AS_WRITTEN = "before the copy"
NONE_EXPIRED = "with none expired"
NO_TRASH = "with those expired and the trash off"


def _pair(module, peer, *arguments):
    return {"s3store": (f"{module}.ours", *arguments), peer: (f"{module}.peer", *arguments)}


def _transfer(name, mebibytes, repeats):
    lines = [
        Line(f"A {name} artifact, {words}", way, MANAGED, within=1.1, spare_trip=True)
        for way, words in (("in", "in"), ("out", "out, with its SHA-256"))
    ]
    return Row(_pair("transfer", MANAGED, mebibytes, repeats), lines)


def _readable(count):
    contenders = {"s3store": ("messages.read_turns", count, True)}
    contenders[AS_STORED] = ("messages.read_turns", count, False)
    return Row(contenders, [Line(f"`readable` of {count:,} messages", "read", AS_STORED)])


def _agent():
    works = {"s3store": "ours", IN_MEMORY: "in_memory", POSTGRES: "postgres", TRIPS: "trips"}
    turn = "`create_agent`: a turn beyond `InMemorySaver`'s, turns"
    chat = "`create_agent`, 200 turns"
    lines = [
        Line(f"{turn} {20 * n + 1} to {20 * n + 20}", "turn", peer, within=within, tenth=n)
        for peer, within in ((TRIPS, 1.15), (POSTGRES, 0))
        for n in (0, 5, 9)
    ]
    lines += [
        Line(f"{chat}: bytes stored", "turn", POSTGRES, measure="stored", at_most=0.58e6),
        Line(f"{chat}: requests a turn", "turn", TRIPS, measure="requests", at_most=6.3),
    ]
    contenders = {who: (f"langchain.{work}", 200) for who, work in works.items()}
    return Row(contenders, lines, beyond={"s3store": IN_MEMORY, POSTGRES: IN_MEMORY})


PARTS = {
    "append": Row(
        {
            100: ("messages.append", 100),
            100_000: ("messages.append", 100_000),
            PUT: ("messages.put",),
        },
        [
            # The median passes over the appends that seal a segment; the mean has them.
            Line(f"Append 1 KB at message {at:,}{how}", "append", PUT, 0, 1.15, at, measure)
            for at in (100, 100_000)
            for measure, how in (("median", ""), ("mean", ", mean"))
        ],
    ),
    "threads": Row(
        {"s3store": ("messages.crowd", 32), "one thread": ("messages.crowd", 1)},
        [Line("32 threads on one conversation, an append", "append", "one thread", 12)],
    ),
    "sessions": Row(
        {
            "new": ("sessions.ours", 1),
            "of any length": ("sessions.ours", 120),
            POOLED: ("sessions.peer",),
        },
        [
            Line(f"500 async sessions, {which}: an append", "append", POOLED, 0, 1.3, which, "cpu")
            for which in ("new", "of any length")
        ],
        weigh=False,
    ),
    "resume": Row(
        {"s3store": ("messages.resume",), OBJECTS: ("messages.resume_objects",)},
        [Line("Resume 1,000 messages", "resume", OBJECTS, 20)],
    ),
    "readable": _readable(1000),
    "readable-long": _readable(10_000),
    "strands-resume": Row(
        {"s3store": ("strands.ours", 1000, 1), SNAPSHOT: ("strands.snapshots", 1000, 1)},
        [Line("Strands: resume 1,000 messages", "resume", SNAPSHOT, within=LEVEL)],
    ),
    "strands-resume-long": Row(
        {
            "s3store": ("strands.ours", 10_000, 1),
            "s3store, windowed": ("strands.ours", 10_000, 1, 40),
            UNWINDOWED: ("strands.snapshots", 10_000, 1),
            WINDOWED: ("strands.snapshots", 10_000, 1, 40),
        },
        [
            Line("Strands: resume 10,000 messages", "resume", UNWINDOWED, within=LEVEL),
            *(
                Line(
                    "Strands: resume the last 40 of 10,000", "resume", to, 2, 0, "s3store, windowed"
                )
                for to in (UNWINDOWED, WINDOWED)
            ),
        ],
    ),
    "strands": Row(
        {
            "s3store": ("strands.ours", 1000),
            SESSIONS: ("strands.sessions", 1000),
            SNAPSHOTS: ("strands.snapshots", 1000),
        },
        [
            Line("Strands: a turn at 1,000 messages", "turn", SNAPSHOTS, 2),
            Line("Strands: a turn at 1,000 messages", "turn", SESSIONS, within=1.15),
            Line("Strands: resume 1,000 messages", "resume", SESSIONS, 25),
        ],
    ),
    "claude": Row(
        _pair("claude_agent", BATCHES, 1000),
        [
            Line("Claude: append 1,000 entries, each", "append", BATCHES, 0, LEVEL, measure="mean"),
            Line("Claude: load them", "load", BATCHES, 20),
        ],
    ),
    "create-agent": _agent(),
    "langgraph": Row(
        _pair("langgraph", SAVER, 0, 100) | {FLOOR: ("langgraph.floor", 100)},
        [
            Line("LangGraph, 100 steps: run", "run", SAVER, 2),
            Line("LangGraph, 100 steps: run", "run", FLOOR),
            Line("LangGraph, 100 steps: history", "history", SAVER, 10),
            Line("LangGraph, 100 steps: bytes stored", "run", SAVER, 5, measure="stored"),
        ],
    ),
    "langgraph-subgraph": Row(
        {"s3store": ("langgraph.chat", 200, True), FLAT: ("langgraph.chat", 200, False)},
        [Line("LangGraph, 200 turns of a subgraph: stored", "turn", FLAT, 0, 3, measure="stored")],
    ),
    "harness": Row(
        _pair("harness", RECORDS, 0, 200),
        [
            Line("harness-utils: add 200 messages, each", "add", RECORDS, 2.5, measure="mean"),
            Line("harness-utils: cold `get_messages`", "get_messages", RECORDS, 50),
        ],
    ),
    "portia": Row(
        _pair("portia", DOCUMENTS, 0, 50),
        [Line("A Portia-shaped run, 50 steps", "run", DOCUMENTS, 10, measure="stored")],
    ),
    "burr": Row(
        _pair("burr", DOCUMENTS, 0, 500),
        [
            Line("Burr: run 500 steps", "run", DOCUMENTS),
            Line("Burr, 500 steps", "run", DOCUMENTS, 50, measure="stored"),
        ],
    ),
    "adk": Row(
        _pair("adk", FSSPEC, 50),
        [
            Line("ADK: save 50 artifacts, each", "save", FSSPEC, 2),
            Line("ADK: load them all, each", "load", FSSPEC, 2),
        ],
    ),
    "deepagents": Row(
        _pair("workspaces", CONTRIB, 500),
        [
            Line(
                f"Deep Agents: {label} 500 source files",
                label,
                CONTRIB,
                10,
                bounds={"requests": 20},
            )
            for label in ("upload", "download", "grep")
        ],
    ),
    "workspace": Row(
        {"s3store": ("workspaces.folder", 500), PUT: ("workspaces.put",)},
        [Line("A snapshot of 500 files after three edits", "edits", PUT)],
        weigh=False,
    ),
    "10mib": _transfer("10 MiB", 10, 9),
    "1gib": _transfer("1 GiB", 1024, 3),
    "startup": Row(
        {"s3store": ("runs.ls",), IMPORTS: ("runs.imports",)},
        [Line("`s3store runs ls` on a small folder", "start", IMPORTS, within=1.3)],
        weigh=False,
    ),
    "startup-sql": Row(
        {"s3store": ("runs.sql",), ENGINES: ("runs.imports", "duckdb", "pyarrow")},
        [Line("`s3store sql` on a small folder", "start", ENGINES)],
        weigh=False,
    ),
    "workspace-large": Row(
        {"s3store": ("workspaces.folder", 20_000), FEW_FILES: ("workspaces.folder", 2000)},
        [
            Line(
                f"A workspace of 20,000 files: {label}",
                label,
                FEW_FILES,
                within=LINEAR,
                bounds={"peak": 300e6},
            )
            for label in ("snapshot", "restore", "edits")
        ],
        weigh=False,
    ),
    "page-copied": Row(
        {"s3store": ("large.page", "copy"), AS_WRITTEN: ("large.page", "")},
        [Line(f"{_PAGE}, after `copy`", "page", AS_WRITTEN, within=1.2, measure="requests")],
        weigh=False,
    ),
    "page-trash": Row(
        {
            "s3store": ("large.page", "trash"),
            NO_TRASH: ("large.page", "final"),
            NONE_EXPIRED: ("large.page", ""),
        },
        [
            Line(f"{_PAGE}, with 1,000 more in the trash", "page", peer, within=1.2)
            for peer in (NO_TRASH, NONE_EXPIRED)
        ],
        weigh=False,
    ),
    "export": Row(
        {"s3store": ("large.export", 200_000), "of 20,000": ("large.export", 20_000)},
        [Line("`export` of 200,000 messages", "export", "of 20,000", within=LINEAR)],
        weigh=False,
    ),
    "page": Row(
        {"s3store": ("runs.page", 20_000), "among 1,000": ("runs.page", 1000)},
        [Line("A page of failed runs among 20,000", "page", "among 1,000", within=1.2)],
        weigh=False,
    ),
    "lookups": Row(
        {"s3store": ("large.lookups", 1_000_000), "among 1,000": ("large.lookups", 1000)},
        [
            Line(
                "Append under a new id among 1,000,000",
                "append",
                "among 1,000",
                within=1.2,
                bounds=_BY_ID,
            ),
            Line("A message by id among 1,000,000", "message", "among 1,000", bounds=_BY_ID),
        ],
        weigh=False,
    ),
    "memories": Row(
        {"s3store": ("memories.among", 150_000), "among 1,000": ("memories.among", 1000)},
        [
            Line(
                "`LangGraphStore`: one user's 10 items among 150,000, cold",
                "search",
                "among 1,000",
                bounds={"trips": 2, "received": 100e3},
            )
        ],
        weigh=False,
    ),
    "vectors": Row(
        {"s3store": ("memories.by_meaning", 5000), "of 50": ("memories.by_meaning", 50)},
        [
            Line(
                "`LangGraphStore`: search 5,000 vectors of 768, warm",
                "search",
                "of 50",
                bounds={"requests": 1, "cpu": 0.05},
            )
        ],
        weigh=False,
    ),
    "queue": Row(
        {"s3store": ("large.queue", 0.4), "when full": ("large.queue", 0)},
        [Line("Pop the oldest of 100,000 items, 40% drained", "pop", "when full", within=1.2)],
        weigh=False,
    ),
    "versions": Row(
        {"s3store": ("large.versions", 3000), "after 10": ("large.versions", 10)},
        [Line("A `keep_previous` put after 3,000", "put", "after 10", within=1.2)],
        weigh=False,
    ),
    "gc": Row(
        {"s3store": ("large.gc", 8), "with no writer": ("large.gc", 0)},
        [
            Line(
                "`gc` on a 20 MB store with 8 writes a second",
                "gc",
                "with no writer",
                bounds={"sent": 60e6},
            )
        ],
        weigh=False,
    ),
}
TITLES = {
    "append": "Conversations",
    "strands-resume": "Frameworks",
    "workspace": "Files",
    "startup": "The command line",
    "workspace-large": "As records grow",
}
"""The heading that comes before some of the parts."""


def lines(stage, name):
    row = PARTS[name]
    samples, prefixes = stage.run(row.contenders)
    stored = {who: stage.stored(prefix) for who, prefix in prefixes.items() if row.weigh}
    for line in row.lines:
        sides = line.ours, line.peer
        pair = [samples_of(samples, row, line, who) for who in sides]
        weights = [samples[who][line.label][-1].stored or stored[who] for who in sides if stored]
        values = weights if line.measure == "stored" else [_value(line, side) for side in pair]
        ratio, target, result = judge(line, *values)
        if line.bounds:
            found = limits.measured(samples[line.ours], line.label, line.bounds)
            target = ", ".join([target] * bool(result) + [limits.said(line.bounds)])
            result = verdict(result != verdict(False) and limits.are_met(found, line.bounds))
            unshown = {name: found[name] for name in found.keys() & {"trips", "received", "sent"}}
            result += f": {limits.said(dict(sorted(unshown.items())))}" * bool(unshown)
        figures = [
            map(_SHOWN.get(line.measure, duration), values),
            (milliseconds(typical(side, "cpu")) for side in pair),
            (number(typical(side, "requests")) for side in pair),
            (number(side[-1].peak / 1e6) for side in pair),
        ]
        yield [line.work, line.peer, ratio, target, result, *map(" / ".join, figures)]


def _value(line, samples):
    if line.measure == "mean":
        return mean(sample.seconds for sample in samples)
    return typical(samples, "seconds" if line.measure == "median" else line.measure)


def samples_of(samples, row, line, who):
    """The contender's samples that the line is about."""
    found = samples[who][line.label]
    if who in row.beyond:
        found = [
            replace(own, seconds=own.seconds - other.seconds, cpu=own.cpu - other.cpu)
            for own, other in zip(found, samples[row.beyond[who]][line.label], strict=True)
        ]
    if line.tenth is None:
        return found
    start = len(found) * line.tenth // 10
    return found[start : start + max(len(found) // 10, 1)]


def judge(line, ours, theirs):
    """The ratio, the target and whether it is met."""
    if min(ours, theirs) <= 0:  # A difference of two times can be.
        return "lost in the noise", "none", ""
    if line.within or line.measure == "requests":
        ratio = f"{ours / theirs:.2f}x the {_NOUNS.get(line.measure, 'time')}"
    else:
        words = ("smaller", "larger") if line.measure == "stored" else ("faster", "slower")
        ratio = f"{number(max(ours, theirs) / min(ours, theirs))}x {words[ours > theirs]}"
    if line.at_most:
        return ratio, f"at most {_SHOWN[line.measure](line.at_most)}", verdict(ours <= line.at_most)
    if line.within:
        met = ours <= theirs * line.within + LATENCY * line.spare_trip
        return ratio, f"within {line.within}x" + " and a trip" * line.spare_trip, verdict(met)
    if line.better:
        return ratio, f"{line.better}x", verdict(ours * line.better <= theirs)
    return ratio, "none", ""
