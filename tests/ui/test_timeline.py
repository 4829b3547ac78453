from datetime import UTC, datetime, timedelta

import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store import ToolCall
from s3store.ui.timeline import bars


def test_calls_lie_at_their_start_or_after_the_one_before():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    calls = [
        ToolCall(tool_name="a", started_at=noon + timedelta(seconds=1), duration=2),
        ToolCall(tool_name="b", started_at=noon, duration=5, error="no"),
        ToolCall(tool_name="c", duration=float("nan"), status="error"),
        ToolCall(tool_name="d", duration=-1),
    ]
    assert [(bar.start, bar.length, bar.failed) for bar in bars(calls)] == [
        (0, 5, True),
        (1, 2, False),
        (5, 0, True),
        (5, 0, False),
    ]
