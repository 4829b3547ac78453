"""What a seed decides before it starts. Each takes only some of the faults, so none is drowned."""

from contextlib import contextmanager

from s3store.buckets import client
from s3store.journal import compaction, head, segments
from s3store.settings import Settings
from tests.simulation.model import MAX_ARTIFACTS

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
    "whole seconds",
)
IGNORED = (("If-Match",), ("If-None-Match",), ("If-Match", "If-None-Match"))


class Conditions:
    def __init__(self, rng):
        self.calm = rng.random() < 0.1
        """Nothing goes wrong, so nothing may fail."""
        self.ignored = rng.choice(IGNORED) if rng.random() < 0.01 else ()
        self.faults = [] if self.calm else rng.sample(FAULTS, rng.randint(1, 6))
        if self.faults and rng.random() < 0.4:  # Most races need it.
            self.faults += ["lands late"] * 2
        self.fault_rate = rng.choice([0.02, 0.05, 0.1, 0.2])
        self.quirks = [quirk for quirk in QUIRKS if rng.random() < 0.25]
        if self.calm and "one write a second per key" in self.quirks:
            self.quirks.remove("one write a second per key")
        self.skew = 0 if self.calm else rng.choice([0, 0, 0.2, 3])
        self.threads = [rng.choice([1, 1, 2, 3]) for _ in range(rng.randint(2, 3))]
        self.steps = rng.randint(20, 36) // sum(self.threads)
        self.expiry = rng.choice([None, None, 0.1, 0.5, 2])
        self.keep_checkpoints = self.expiry and rng.choice([None, 2])
        self.min_age = 5 if self.calm else rng.choice([0, 0, 0.5])
        self.settings = Settings.model_construct(
            url="memory://simulation",
            artifact_max_count=MAX_ARTIFACTS,
            cache_bytes=rng.choice([0, 6000, 2**20, 2**20]),
            lease_seconds=1.5,
            lease_wait=100 if self.calm else rng.choice([0, 3]),
            timeout=rng.choice([0.3, 2, 10]),
            conflict_timeout=100 if self.calm else rng.choice([0, 1, 10, 10]),
        )
        inline = rng.choice([1, 150, 400, 2000])
        self.thresholds = {
            (head, "REMEMBERED_COMMITS"): rng.choice([1, 3, 256]),
            (compaction, "INLINE_WEIGHT"): inline,
            (compaction, "SEGMENT_WEIGHT"): 1500,
            (compaction, "TIERS"): ((400, 700, rng.choice([2, 3])), (1000, 1500, 3)),
            (compaction, "TAIL_ROWS"): rng.choice([0, 1, 2]),
            (compaction, "DEAD_WEIGHT"): rng.choice([100, 2**20]),
            (segments, "_FETCH_WHOLE"): rng.choice([0, 2**20]),
            (client, "SINGLE"): 700,
            (client, "PART"): 512,
        }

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
