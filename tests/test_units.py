from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store.errors import InvalidValueError
from s3store.units import format_duration, format_size, parse_duration, parse_moment, parse_size


@pytest.mark.parametrize(
    ("seconds", "forms"),
    [
        (7 * 86400, ["7d", " 7 Days ", "7\xa0days", "P7D", "p1w", "1 week", timedelta(7)]),
        (36 * 3600, ["36H", "1 day, 12 hours", "1 day and 12 hours", "P1DT12H", "1.5d"]),
        (5400, ["1h30m", "1H30M", "1h 30min", "1.5 hours", "90m", "PT90M", "5400s"]),
        (365 * 86400, ["1y"]),
        (0.25, ["250ms", ".25s"]),
    ],
)
def test_durations(seconds, forms):
    assert {parse_duration(form) for form in forms} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    ("cause", "forms"),
    [
        ("needs a unit", ["7", 7, "1.5"]),
        ("more than zero", ["0d", "-1h", timedelta(0), timedelta(-1)]),
        ("months", ["6M", "6 months", "1mo", "P1M", "P1Y2M3D"]),
        ("not a duration", ["", "d", "1,5h", "7 dogs", "1h30", "1e3s", "P", None]),
        ("too long", ["99999999999999d"]),
    ],
)
def test_bad_durations(cause, forms):
    for form in forms:
        with pytest.raises(InvalidValueError, match=cause):
            parse_duration(form)


@given(st.none() | st.timedeltas(timedelta(microseconds=1), timedelta(days=9999)))
def test_a_formatted_duration_reads_back(duration):
    assert parse_duration(format_duration(duration)) == duration


def test_formats():
    durations = [timedelta(7), timedelta(minutes=90), timedelta(0), None]
    assert [format_duration(d) for d in durations] == ["7d", "1h30m", "0s", "never"]
    sizes = [0, 1023, 1536, 2**20 - 1, 10 * 2**20]
    assert [format_size(n) for n in sizes] == ["0 B", "1023 B", "1.5 KiB", "1 MiB", "10 MiB"]


def test_sizes():
    assert {parse_size(x) for x in ("10MB", " 10 mb ", 10**7, "10000000 bytes")} == {10**7}
    assert {parse_size(x) for x in ("10 MiB", "10mib", "10240 KiB")} == {10 * 2**20}
    assert parse_size("1.5 GiB") == 3 * 2**29


@pytest.mark.parametrize("text", ["", "1,000 MB", "1 000", "1,5GB", "10M", "1e6", "1.5", -1, True])
def test_bad_sizes(text):
    with pytest.raises(InvalidValueError, match="not a size"):
        parse_size(text)


def test_moments():
    for text in "2026-01-31T14:00Z", "2026-01-31t14:00z", "2026-01-31 14:00 UTC":
        assert parse_moment(text) == datetime(2026, 1, 31, 14, tzinfo=UTC)
    assert parse_moment(" 2026-01-31 ") == datetime(2026, 1, 31).astimezone()
    for text in "12h", "12 Hours ago":
        start = datetime.now(UTC)
        assert start <= parse_moment(text) + timedelta(hours=12) <= datetime.now(UTC)
    yesterday = parse_moment("Yesterday")
    assert timedelta(hours=23) <= datetime.now(UTC) - yesterday <= timedelta(hours=50)
    assert yesterday < parse_moment("today") <= parse_moment("now")


@pytest.mark.parametrize("text", ["", "never", "01/02/2026", "2026-13-01", "12", "9999999d"])
def test_bad_moments(text):
    with pytest.raises(InvalidValueError):
        parse_moment(text)
