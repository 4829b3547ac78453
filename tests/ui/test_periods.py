import time
from datetime import datetime

import pytest

periods = pytest.importorskip("s3store.ui.periods", exc_type=ImportError)

from s3store.ui.activity.models import SLOT, Slot  # noqa: E402


@pytest.fixture(params=["CET-1CEST,M3.5.0,M10.5.0/3", "NPT-5:45"])
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("now", [datetime(2026, 3, 29, 14, 20), datetime(2026, 10, 25, 14, 20)])
@pytest.mark.parametrize("period", periods.PERIODS, ids=lambda period: period.name)
def test_columns_have_each_run_once_also_where_the_clocks_change(zone, period, now):
    first = period.start(now) or datetime(2025, 11, 1, 9).astimezone()
    starts = range(int(first.timestamp()), int(now.timestamp()), SLOT)
    slots = [Slot(start, 1, 0, 0) for start in starts]
    columns = period.fitted(now, slots).columns(now, slots)
    assert len(columns) <= 30 and all(column.start.minute == 0 for column in columns)
    for column in columns:
        start, stop = column.start.timestamp(), (column.stop or now).timestamp()
        assert column.runs == sum(start <= at < stop for at in starts) > 0
    assert sum(column.runs for column in columns) == len(slots)
