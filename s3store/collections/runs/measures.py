"""Which calls count as failed, and which durations count at all, wherever runs are summed up.

Each rule stands here twice, side by side: for an object, and for a row of the table `tool_calls`.
"""

from s3store.collections.runs.models import ModelCall, ToolCall

_FAILED_STATUSES = ("FAILED", "FAILURE", "ERROR")
_LONGEST = 1e12  # Seconds. Sums of anything longer could overflow.

HAS_FAILED_SQL = f"(coalesce(error, '') != '' OR upper(status) IN {_FAILED_STATUSES})"
VALID_DURATION_SQL = f"CASE WHEN duration >= 0 AND duration < {_LONGEST} THEN duration END"


def has_failed(call: ToolCall | ModelCall) -> bool:
    """Whether the call has an error, or a status that says that it failed."""
    status = call.status.upper() if isinstance(call, ToolCall) else ""
    return bool(call.error) or status in _FAILED_STATUSES


def valid_duration(seconds: float | None) -> float | None:
    """The duration, or None if it is negative, absurdly long or not a number."""
    return seconds if seconds is not None and 0 <= seconds < _LONGEST else None
