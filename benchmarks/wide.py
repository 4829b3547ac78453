"""Every feature through every interface, on a folder and on S3, small and large."""

from collections import defaultdict

from benchmarks.figures import heading, milliseconds, number, typical

HEADING = (
    "A pair is small → large: 10 → 1,000 messages, checkpoints, tool calls and keys; 2 → 100 of\n"
    "each kind of record; files of 100 KB → 10 MB. Figures are per operation. `First` is a new\n"
    "client's first call. The floor is one bare request: a PUT of 1 KB, or a synced file.\n\n"
) + heading(
    ["Interface", "Operation", "On"],
    ["First ms", "First requests", "ms", "Floors", "CPU ms", "Requests", "Peak MB", "Note"],
)

SIZES = (10, 1000)
STEPS = 5

# Name -> whether it runs at both sizes, a function in `benchmarks.work`, and its other arguments.
PARTS = {
    "sync": (True, "library.blocking"),
    "async": (True, "library.awaited"),
    "cli": (True, "interfaces.cli"),
    "mcp": (True, "interfaces.mcp"),
    "dashboard": (True, "interfaces.dashboard"),
    "strands": (True, "strands.ours", STEPS),
    "strands-storage": (True, "strands.storage", STEPS),
    "langgraph": (True, "langgraph.ours", STEPS),
    "langgraph-async": (True, "langgraph.awaited", STEPS),
    "langgraph-store": (True, "langgraph.store"),
    "harness": (True, "harness.ours", STEPS),
    "portia": (True, "portia.ours", STEPS),
    "burr": (True, "burr.recorded", STEPS),
    "adk-artifacts": (True, "adk.files"),
    "adk-sessions": (True, "adk.sessions"),
    "openai-agents": (True, "openai_agents.session"),
    "recording": (False, "recording.events"),
    "big-messages": (False, "shapes.big_messages"),
    "window": (False, "shapes.window"),
    "big-store": (False, "shapes.big_store"),
    "many-conversations": (False, "shapes.many_conversations"),
    "processes": (False, "crowds.writers", 8),
    "32-processes": (False, "crowds.writers", 32),
    "lease-turns": (False, "crowds.lease_holders", 8),
    "waiting-tasks": (False, "crowds.waiting_tasks"),
    "adk-users": (False, "adk.users"),
}


def lines(stage, name):
    sized, *work = PARTS[name]
    samples, _ = stage.run({name: ("places.everywhere", SIZES if sized else [None], *work)})
    found = defaultdict(list)
    for (place, _, label), some in samples[name].items():
        found[label, place].append(some)
    floors = {place: found.pop(("floor", place))[0] for place in ("folder", "S3")}
    for (label, place), sizes in found.items():
        floor = typical(floors[place], "seconds")
        columns = zip(*(_figures(some, floor, place) for some in sizes), strict=True)
        yield [name, label, place, *(" → ".join(pair) if any(pair) else "" for pair in columns)]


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
        rest[-1].note,
    )
