"""Every feature through every interface, on a folder and on S3, small and large."""

from collections import defaultdict

from benchmarks.figures import heading, milliseconds, number, typical
from benchmarks.limits import said

HEADING = (
    "A pair is small → large, at the sizes that follow the part's name. With 10 → 1,000, there\n"
    "are so many messages, checkpoints, tool calls, keys and files, 2 → 100 of each kind of\n"
    "record, and texts of 100 KB → 10 MB. Figures are per operation. `First` is a new client's\n"
    "first call. The floor is one bare request: a PUT of 1 KB, or a synced file.\n\n"
) + heading(
    ["Part", "Operation", "On"],
    ["First ms", "First requests", "ms", "Floors", "CPU ms", "Requests", "Peak MB", "Note"],
)

PLACES = ("folder", "S3")
SIZES = (10, 1000)
ONCE = (None,)
STEPS = 5

# Name -> its sizes, a function in `benchmarks.work`, and its other arguments.
PARTS = {
    "sync": (SIZES, "library.blocking"),
    "async": (SIZES, "library.awaited"),
    "cli": (SIZES, "interfaces.cli"),
    "mcp": (SIZES, "interfaces.mcp"),
    "dashboard": (SIZES, "interfaces.dashboard"),
    "strands": (SIZES, "strands.ours", STEPS),
    "strands-storage": (SIZES, "strands.storage", STEPS),
    "langgraph": (SIZES, "langgraph.ours", STEPS),
    "langgraph-async": (SIZES, "langgraph.awaited", STEPS),
    "langgraph-store": (SIZES, "langgraph.store"),
    "harness": (SIZES, "harness.ours", STEPS),
    "portia": (SIZES, "portia.ours", STEPS),
    "burr": (SIZES, "burr.recorded", STEPS),
    "adk-artifacts": (SIZES, "adk.files"),
    "adk-sessions": (SIZES, "adk.sessions"),
    "openai-agents": (SIZES, "openai_agents.session"),
    "pydantic-ai": ((1000, 10_000), "frameworks.pydantic"),
    "claude": ((1000, 10_000), "frameworks.claude"),
    "deepagents": ((1000, 10_000), "frameworks.deepagents"),
    "users": ((100, 1000), "growth.users"),
    "long-run": ((100, 1000), "growth.long_run"),
    "long-chat": ((1000, 10_000), "growth.long_chat"),
    "many-edits": ((200, 2000), "growth.many_edits"),
    "many-files": ((10_000, 100_000), "growth.many_files"),
    "large-outputs": ((4_000_000, 40_000_000), "growth.large_outputs"),
    "many-memories": ((200, 2000), "growth.many_memories"),
    "trash": ((200, 2000), "growth.trash"),
    "recording": (ONCE, "recording.events"),
    "big-messages": (ONCE, "shapes.big_messages"),
    "window": (ONCE, "shapes.window"),
    "big-store": (ONCE, "shapes.big_store"),
    "many-conversations": (ONCE, "shapes.many_conversations"),
    "processes": (ONCE, "crowds.writers", 8),
    "32-processes": (ONCE, "crowds.writers", 32),
    "lease-turns": (ONCE, "crowds.lease_holders", 8),
    "waiting-tasks": (ONCE, "crowds.waiting_tasks"),
    "adk-users": (ONCE, "adk.users"),
}


def lines(stage, name):
    sizes, *work = PARTS[name]
    samples, _ = stage.run({name: ("places.everywhere", PLACES, sizes, *work)})
    title = name if sizes == ONCE else f"{name}, {' → '.join(map(number, sizes))}"
    found = defaultdict(list)
    for (place, _, label), some in samples[name].items():
        found[label, place].append(some)
    floors = {place: found.pop(("floor", place))[0] for place in PLACES}
    for (label, place), by_size in found.items():
        floor = typical(floors[place], "seconds")
        columns = zip(*(_figures(some, floor, place) for some in by_size), strict=True)
        yield [title, label, place, *(" → ".join(pair) if any(pair) else "" for pair in columns)]


def _figures(samples, floor, place):
    first, rest = samples[0], samples[1:] or samples
    seconds, counted = typical(rest, "seconds"), place == "S3"
    return (
        milliseconds(first.seconds),
        number(first.requests) if counted else "",
        milliseconds(seconds),
        number(seconds / floor),
        milliseconds(typical(rest, "cpu")),
        number(typical(rest, "requests")) if counted else "",
        number(rest[-1].peak / 1e6),
        rest[-1].note or said(rest[-1].figures),
    )
