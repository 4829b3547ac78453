"""What a seed decides before it starts. Each takes only some of the faults, so none is drowned."""

from contextlib import contextmanager

from s3store import names
from s3store.buckets import client
from s3store.journal import compaction, head, segments
from s3store.settings import Settings
from tests.simulation.model.conversations import MAX_ARTIFACTS
from tests.simulation.workload.conversations import Artifacts, Messages
from tests.simulation.workload.outputs import Outputs
from tests.simulation.workload.records import Place
from tests.simulation.workload.runs import Plans, Runs
from tests.simulation.workload.stores import Stores
from tests.simulation.workload.threads import Threads

FAULTS = (
    "connection refused",
    "403",
    "409",
    "412 on an unchanged head",
    "429",
    "500 after landing",
    "503",
    "crash",
    "KeyboardInterrupt",
    "lands late",
    "lost reply",
    "outage",
    "pause",
    "slow reply",
    "slow request",
)
QUIRKS = (
    "If-Match creates a missing key",  # Otherwise 412 or 404, which buckets report alike.
    "no ETags in listings",
    "one write a second per key",
    "opaque ETags",  # Otherwise they are derived from the content.
    "partial deletes",
    "short pages",
    "StartAfter skips across folders",
    "times rounded down",
    "times rounded up",
)
FAILING = ("one write a second per key", "partial deletes")
"""The quirks that make requests fail."""
IGNORED = (("If-Match",), ("If-None-Match",), ("If-Match", "If-None-Match"))
MIXES = (
    *([kind] for kind in (Messages, Artifacts, Runs, Plans, Stores, Threads, Outputs)),
    *([kind] for kind in (Messages, Artifacts, Threads)),
    [Messages, Artifacts],
    [Artifacts, Outputs],
    [Runs, Stores],
    [Plans, Runs],
)
"""Each seed keeps to one or two kinds of record, so that its threads collide."""
ONE, ONE_IN_A_SCOPE = [Place((), "x")], [Place(("a",), "x")]
IN_SCOPES = (
    [Place(("a",), "x"), Place(("a1",), "x")],
    [Place(("Hashed Name", "b"), "x"), Place(("Hashed Name",), "x")],
    [Place(("a",), "x"), Place((), "x")],
)
PLACES = (ONE, ONE, ONE_IN_A_SCOPE, ONE_IN_A_SCOPE, [Place((), "x"), Place((), "x1")], *IN_SCOPES)


class Conditions:
    def __init__(self, rng, focus):
        """`focus` has other choices for some of the draws below, by name."""
        unused = dict(focus)

        def draw(name, *usual):
            return rng.choice(unused.pop(name, usual))

        self.calm = calm = draw("calm", rng.random() < 0.1)
        """Nothing goes wrong, so nothing may fail."""

        def unless_calm(value, instead):
            return instead if calm else value

        self.ignored = draw("ignored", rng.choice(IGNORED) if rng.random() < 0.01 else ())
        faults = rng.sample(FAULTS, rng.randint(1, 6))
        if rng.random() < 0.4:  # Most races need it.
            faults += ["lands late"] * 2
        self.faults = unless_calm(draw("faults", faults), [])
        self.fault_rate = draw("fault_rate", 0.02, 0.05, 0.1, 0.2)
        quirks = draw("quirks", [quirk for quirk in QUIRKS if rng.random() < 0.25])
        self.quirks = unless_calm(quirks, [quirk for quirk in quirks if quirk not in FAILING])
        self.skew = unless_calm(draw("skew", 0, 0, 0.2, 3), 0)

        self.mix, self.places = draw("mix", *MIXES), draw("places", *PLACES)
        self.favourites = draw("favourites", *({name: 8} for name in rng.choice(self.mix).weights))
        """What is added to the weights of the workload's methods."""
        self.threads = draw("threads", [rng.choice([1, 1, 2, 3]) for _ in range(rng.randint(2, 3))])
        self.steps = rng.randint(20, 36) // sum(self.threads)
        self.pauses = draw("pauses", (0, 0.05, 0.05, 0.3, 0.3, 3))
        """A thread waits for up to one of these before each step."""
        self.holding = draw("holding", ("hold", "release", "release"), ("hold", "hold", "release"))
        self.awaiting = draw("awaiting", 0, 0, 0, 0.5, 1)
        """The share of steps that go through the async twin."""
        self.cancel_rate = draw("cancel_rate", 0, 0.1, 0.3)

        self.job_scope = self.places[0].scope[:1]
        self.job = draw("job", None, None, None, "erase", "copy" if self.job_scope else None)
        self.job_pauses = draw("job_pauses", (0.5, 2, 5))
        self.passes = draw("passes", 1, 2)
        self.expiry = draw("expiry", None, None, 0.1, 0.5, 2)
        self.keep_checkpoints = draw("keep_checkpoints", None, 2)
        self.trash = draw("trash", None, 0.3, 2, 60) if self.expiry else None
        """For how many seconds what expires stays in the trash."""
        if self.trash and not self.job:
            self.job = draw("trash_job", None, None, "empty")
        self.min_age = unless_calm(draw("min_age", 0, 0, 0.5), 5)

        self.settings = Settings.model_construct(
            url="s3://simulation",  # Only a name: `World` gives each process its bucket.
            artifact_max_count=MAX_ARTIFACTS,
            cache_bytes=draw("cache_bytes", 0, 6000, 2**20, 2**20),
            lease_seconds=1.5,
            lease_wait=unless_calm(draw("lease_wait", 0, 3), 100),
            timeout=draw("timeout", 0.3, 2, 10),
            conflict_timeout=unless_calm(draw("conflict_timeout", 0, 1, 10, 10), 100),
        )
        self.thresholds = {
            (head, "REMEMBERED_COMMITS"): draw("remembered_commits", 1, 3, 256),
            (compaction, "INLINE_WEIGHT"): draw("inline_weight", 1, 150, 400, 2000),
            (compaction, "SEGMENT_WEIGHT"): 1500,
            (compaction, "TIERS"): ((400, 700, rng.choice([2, 3])), (1000, 1500, 3)),
            (compaction, "TAIL_ROWS"): rng.choice([0, 1, 2]),
            (compaction, "DEAD_WEIGHT"): rng.choice([100, 2**20]),
            (segments, "_FETCH_WHOLE"): rng.choice([0, 2**20]),
            (segments, "BLOCK_WEIGHT"): 300,
            (client, "SINGLE"): 700,
            (client, "PART"): 512,
        }
        if unused:
            raise ValueError(f"A focus names what is never drawn: {[*unused]}")

    def in_job_scope(self, address):
        return address.scope.slugs[: len(self.job_scope)] == [*map(names.slug, self.job_scope)]

    def __str__(self):
        shrunk = {name: value for (_, name), value in self.thresholds.items()}
        facts = vars(self) | {"thresholds": shrunk}
        facts["settings"] = self.settings.model_dump(exclude_defaults=True)
        return "\n".join(f"{name}: {value}" for name, value in facts.items())

    @contextmanager
    def shrunk(self):
        """Makes a few small writes do what takes megabytes in production."""
        usual = {place: getattr(*place) for place in self.thresholds}
        try:
            for place, value in self.thresholds.items():
                setattr(*place, value)
            yield
        finally:
            for place, value in usual.items():
                setattr(*place, value)
