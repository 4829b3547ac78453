"""The targets that have no peer: a bound on time, trips, requests or memory."""

from benchmarks import limits
from benchmarks.figures import heading, verdict

HEADING = heading(["Work", "Measured", "Target", "Result"], [])

_PAGES = {
    "conversation": "a conversation of 1,000 messages",
    "thread": "a thread of 1,000 checkpoints",
    "run": "a run of 1,000 tool calls",
    "files": "a workspace of 1,000 files",
    "output": "an output of 10 MB",
    "store": "a store of 1,000 keys",
    "memory": "a namespace of 1,000 memories",
}

# Name -> a function in `benchmarks.work` with its arguments, and its lines. A line has its words,
# the label of its samples, and its limits.
PARTS = {
    "recording": (
        ("promises.recording",),
        [
            ("A recorded run shows as `IN_PROGRESS`", "shown", {"slowest": 2}),
            ("Record a run of 100 quick tool calls", "calls", {"requests": 10}),
        ],
    ),
    "events": (
        ("recording.events",),
        [
            (f"A recorder's event, with {output}", output, {"seconds": 0.001, "tail": 0.001})
            for output in ("a tool's output of 1 KB", "a text of 5 MB", "a list of 100,000 dicts")
        ],
    ),
    "follow": (
        ("promises.following",),
        [
            ("`follow` gives a new message", "lag", {"slowest": 1}),
            ("`follow`: a poll with no news", "poll", {"requests": 1, "received": 0}),
        ],
    ),
    "filters": (
        ("promises.filters",),
        [
            (f"A page of 20 runs by `{name}`", name, {"trips": 2})
            for name in ("state", "conversation_id", "parent_id", "updated_since")
        ],
    ),
    "expiry": (
        ("promises.expiry",),
        [("Expire a record into the trash, among 1,000", "gc", {"requests": 2.05})],
    ),
    "edits": (
        ("promises.edits",),
        [("A snapshot of 500 files after three edits", "edits", {"trips": 2})],
    ),
    "pydantic-ai": (
        ("frameworks.pydantic_resume",),
        [
            ("Pydantic AI: load 1,000 messages, cold", "load", {"trips": 3}),
            ("Pydantic AI: save a turn", "save", {"requests": 2}),
        ],
    ),
    "claude": (
        ("frameworks.claude_append",),
        [("Claude Agent SDK: an append", "append", {"requests": 1})],
    ),
    "pages": (
        ("interfaces.record_pages", 1000),
        [(f"The dashboard's page of {what}, cold", p, {"trips": 4}) for p, what in _PAGES.items()],
    ),
    "subgraph": (
        ("langgraph.chat", 1000, True),
        [("LangGraph: turn 1,000 of a subgraph", "turn", {"growth": 1.2, "peak": 400e6})],
    ),
    "processes": (
        ("crowds.writers", 8),
        [
            (
                "8 processes append to one conversation without a pause, one of them 200 KB",
                "append",
                {"rate": 15, "wait": 3, "share": 0.5},
            )
        ],
    ),
    "32-processes": (("crowds.writers", 32), [("32 such processes", "append", {"wait": 15})]),
    "lease-turns": (
        ("crowds.lease_holders", 8),
        [("8 processes take a lease for 0.5 s, again and again", "lease", {"spread": 1})],
    ),
    "waiting-tasks": (
        ("crowds.waiting_tasks",),
        [("An append while 5,000 tasks wait for a lock", "append", {"seconds": 0.04})],
    ),
    "adk-users": (
        ("adk.users",),
        [
            (
                "ADK: the event loop during `list_sessions` of 10,000 users",
                "list_sessions",
                {"stall": 0.05, "own_stall": 0.05},
            )
        ],
    ),
    "hang": (
        ("promises.hang",),
        [("An append to a server that hangs, with the default timeouts", "fail", {"seconds": 50})],
    ),
}


def lines(stage, name):
    work, wanted = PARTS[name]
    samples, _ = stage.run({name: work})
    for words, label, bounds in wanted:
        found = limits.measured(samples[name], label, bounds)
        yield [
            words,
            limits.said(found),
            limits.said(bounds),
            verdict(limits.are_met(found, bounds)),
        ]
