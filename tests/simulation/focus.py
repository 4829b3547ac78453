"""Narrower conditions, each of which makes one kind of rare race common.

A focus gives other choices for some of the draws in `Conditions`, and the seed decides the rest.
Each mutation names a focus under which many seeds catch it, so that it does not matter which ones
do after a change to the code.
"""

from tests.simulation.conditions import IGNORED, IN_SCOPES, ONE, ONE_IN_A_SCOPE
from tests.simulation.workload.conversations import Artifacts, Messages
from tests.simulation.workload.outputs import Outputs
from tests.simulation.workload.runs import Plans, Runs
from tests.simulation.workload.stores import Stores
from tests.simulation.workload.threads import Threads


def _crowd(kind, favourites, *faults, **others):
    """Threads that hardly pause, on one record, with many of these faults and with no others."""
    return {
        "mix": [[kind]],
        "favourites": [favourites],
        "calm": [not faults],
        "faults": [faults],
        "fault_rate": [0.2],
        "places": [ONE],
        "pauses": [(0, 0.05)],
        "ignored": [()],
        "quirks": [()],
        "skew": [0],
        "awaiting": [0],
        "job": [None],
        "expiry": [None],
    } | others


_SLOW = ("slow request", "slow reply", "pause")
_BUSY_JOBS = {"passes": [5], "job_pauses": [(0.2, 0.5)], "min_age": [0]}
_AGEING = {"expiry": [0.1], "pauses": [(0.05, 0.5, 1)], "passes": [6], "job_pauses": [(1,)]}
_TRASHING = _AGEING | {"trash": [60], "passes": [12], "job_pauses": [(0.4,)], "pauses": [(1,)]}
_EXPIRING = [[Messages], [Artifacts], [Runs], [Plans], [Threads]]
_CANCELLING = {"awaiting": [1], "cancel_rate": [0.5]}
_WARM = {"cache_bytes": [2**20]}
_IN_SCOPES = {"places": [ONE_IN_A_SCOPE, *IN_SCOPES]}

FOCUSES = {
    "anything": {},
    "bad server": {"ignored": IGNORED},
    "races": _crowd(Messages, {"append": 10}, **_WARM),
    "stale caches": _crowd(Messages, {"append": 40}, threads=[[1, 1, 1]], pauses=[(0.5,)], **_WARM),
    "doubt": _crowd(
        Messages,
        {"append": 40},
        *("lands late", "lands late", "lost reply", "connection refused", "403"),
        timeout=[0.3, 2],
    ),
    "forgotten commits": _crowd(
        Messages, {"append": 40}, "lands late", "lost reply", remembered_commits=[1]
    ),
    "refused resends": _crowd(
        Messages, {"append": 40}, "lands late", "connection refused", fault_rate=[0.4]
    ),
    "outages": _crowd(Messages, {"transcript": 10, "list": 5}, "outage", "403", timeout=[0.3]),
    "groups": _crowd(Messages, {"append": 40}, "KeyboardInterrupt", "403", threads=[[6], [3, 3]]),
    "deletes": _crowd(
        Messages, {"append": 20, "delete": 30}, "lands late", "slow request", **_WARM
    ),
    "deletes without versions": _crowd(
        Artifacts, {"save_output": 90, "delete": 90}, "lands late", inline_weight=[2000]
    ),
    "leased deletes": _crowd(Messages, {"append": 20, "delete": 20, "lease": 20}),
    "artifacts": _crowd(Artifacts, {"put": 20, "remove": 15}, "503", **_WARM),
    "uploads": _crowd(
        Artifacts, {"put": 20, "get": 10}, "lands late", "outage", "crash", timeout=[0.3]
    ),
    "uploads in doubt": _crowd(
        Artifacts, {"put": 90}, "lands late", fault_rate=[0.3], timeout=[0.02]
    ),
    "forks": _crowd(Artifacts, {"put": 20, "fork": 20}, "slow request"),
    "segments": _crowd(
        Messages, {"pop": 8, "transcript": 8}, "slow request", inline_weight=[1], cache_bytes=[0]
    ),
    "markers": _crowd(Runs, {"update": 10, "list": 10}, "slow request"),
    "sweeps": _crowd(Artifacts, {"put": 30}, "slow request", **_BUSY_JOBS),
    "sweeps of deleted records": _crowd(
        Artifacts, {"put": 20, "delete": 40}, "slow request", **_BUSY_JOBS
    ),
    "sweeps of new records": _crowd(
        Artifacts,
        {"put": 90},
        "slow request",
        **_BUSY_JOBS | {"threads": [[1]], "fault_rate": [0.4], "job_pauses": [(0.2,)]},
    ),
    "expiry": _crowd(
        Messages,
        {"append": 90},
        **_AGEING | {"pauses": [(0.5,)], "passes": [12], "job_pauses": [(0.3,)]},
        threads=[[1]],
    ),
    "expiry of leased records": _crowd(Messages, {"lease": 20}, **_AGEING),
    "trash": _crowd(
        Messages, {"restore": 8, "delete": 2}, *_SLOW, "lands late", mix=_EXPIRING, **_TRASHING
    ),
    "trash of plans": _crowd(Plans, {"restore": 8, "list": 8}, **_TRASHING),
    "trash of artifacts": _crowd(Artifacts, {"restore": 8, "put": 10}, **_TRASHING),
    "trash, emptied": _crowd(
        Messages,
        {"append": 10, "hold": 30},
        "slow request",
        **_TRASHING | {"trash": [0.3], "trash_job": ["empty"], "holding": [("hold", "release")]},
    ),
    "trash of checkpoints": _crowd(
        Threads,
        {"save": 20, "restore": 4},
        "lost reply",
        **_TRASHING | {"expiry": [0.5, 60], "pauses": [(0.3,)]},
        keep_checkpoints=[1, 2],
    ),
    "ages": _crowd(Messages, {"hold": 10, "updated": 10}, pauses=[(0.5,)]),
    "pruning": _crowd(Threads, {"save": 20}, expiry=[60], keep_checkpoints=[2], threads=[[1]]),
    "holds": _crowd(
        Messages,
        {"hold": 8, "delete": 3, "kept": 2},
        "lost reply",
        mix=[[Messages], [Artifacts], [Runs], [Plans], [Stores], [Threads]],
    ),
    "held artifacts": _crowd(Artifacts, {"hold": 8}, holding=[("hold",)]),
    "leases": _crowd(Messages, {"lease": 20, "append": 20}, *_SLOW, skew=[0, 3], lease_wait=[3]),
    "lapsed leases": _crowd(
        Messages, {"lease": 15, "append": 60}, "503", skew=[3], threads=[[1, 1, 1]]
    ),
    "calm leases": _crowd(Messages, {"lease": 20}),
    "leased threads": _crowd(Threads, {"lease": 20}),
    "transactions": _crowd(Stores, {"transfer": 20}, *_SLOW, skew=[0, 3], lease_wait=[3]),
    "calm transactions": _crowd(Stores, {"transfer": 20}),
    "writers": _crowd(Messages, {"session": 40}, "outage", mix=[[Messages], [Runs], [Threads]]),
    "lone writers": _crowd(Messages, {"session": 90}, "outage", threads=[[1]], timeout=[0.3]),
    "cancellation": _crowd(Messages, {"append": 20, "transcript": 10}, *_SLOW, **_CANCELLING),
    "reads after a cancellation": _crowd(
        Messages,
        {"append": 90, "transcript": 90},
        "slow request",
        threads=[[1]],
        pauses=[(0,)],
        **_CANCELLING,
    ),
    "cancelled leases": _crowd(Messages, {"lease": 30}, mix=[[Messages], [Stores]], **_CANCELLING),
    "plans": _crowd(Plans, {}, "lost reply"),
    "logs": _crowd(Threads, {"save": 10, "prune": 4, "log": 4}, threads=[[1, 1]]),
    "outputs": _crowd(
        Outputs,
        {"delete": 2, "read_all": 4},
        "lands late",
        fault_rate=[0.3],
        timeout=[0.02, 2],
        skew=[0, 3],
        quirks=[(), ("times rounded up",)],
    ),
    "scopes": _crowd(Plans, {"delete": 8}, **_IN_SCOPES),
    "erasure": _crowd(
        Artifacts,
        {"put": 10},
        *("slow request", "crash"),
        quirks=[("times rounded up",)],
        job=["erase"],
        **_IN_SCOPES | _BUSY_JOBS | {"min_age": [60]},
    ),
    "copies": _crowd(
        Artifacts, {}, mix=[[Artifacts], [Plans]], job=["copy"], **_IN_SCOPES | _BUSY_JOBS
    ),
}
