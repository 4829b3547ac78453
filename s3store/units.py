"""Durations, sizes and moments, as people type and read them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from s3store.errors import InvalidValueError

_EPOCH = datetime.fromtimestamp(0, UTC)
_SECONDS = {
    name: seconds
    for names, seconds in {
        "ms msec millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w wk wks week weeks": 7 * 86_400,
        "y yr yrs year years": 365 * 86_400,
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})"
_TERM = rf"({_NUMBER})\s*([a-z]+)"


def parse_duration(value: str | timedelta) -> timedelta | None:
    """A positive duration, from `7d`, `1h30m`, `1.5 hours` or `P7D`. `never` gives None."""
    if isinstance(value, timedelta):
        duration = value
    elif str(value).strip().lower() == "never":
        return None
    else:
        duration = _read_duration(str(value).strip())
    if duration <= timedelta(0):
        raise InvalidValueError(f"A duration must be more than zero, not {str(value)!r}.")
    return duration


def _read_duration(typed: str) -> timedelta:
    sign = -1 if typed.startswith("-") else 1
    text = typed.lower().removeprefix("-")
    if re.fullmatch(_NUMBER, text):
        raise InvalidValueError(f"The duration {typed!r} needs a unit, as in {text}d or {text}h.")
    # Many tools read a lone capital M as months, and so does ISO 8601 before its T.
    if re.search(r"\d\s*(mo|mos|mths?|months?)\b|^p[^t]*\dm", text) or re.fullmatch(
        rf"{_NUMBER}\s*M", typed
    ):
        raise InvalidValueError(
            f"The duration {typed!r} is ambiguous: months differ in length. "
            "Give days, as in 30d, or minutes, as in 30min."
        )
    text = text[1:].replace("t", "", 1) if text.startswith("p") else text
    text = re.sub(r"(?<=[a-z])(,? and |,)", " ", text)
    terms = re.findall(_TERM, text)
    if not re.fullmatch(rf"(?:{_TERM}\s*)+", text) or any(u not in _SECONDS for _, u in terms):
        raise InvalidValueError(f"{typed!r} is not a duration. Try 90s, 36h, 7d or 2 weeks.")
    try:
        return timedelta(seconds=sign * sum(float(n) * _SECONDS[unit] for n, unit in terms))
    except OverflowError:
        raise InvalidValueError(f"The duration {typed!r} is too long.") from None


def format_duration(duration: timedelta | None) -> str:
    """The short form, such as `1h30m`, that `parse_duration` reads back."""
    if duration is None:
        return "never"
    if duration < timedelta(0):
        return f"-{format_duration(-duration)}"
    minutes, seconds = divmod(duration.seconds, 60)
    fraction = f".{duration.microseconds:06}".rstrip("0").rstrip(".")
    terms = f"{duration.days}d", f"{minutes // 60}h", f"{minutes % 60}m", f"{seconds}{fraction}s"
    return "".join(term for term in terms if term[:-1] != "0") or "0s"


def parse_size(value: str | int) -> int:
    """A number of bytes, from `4096`, `10MB` (powers of 1,000) or `10 MiB` (of 1,024)."""
    from pydantic import ByteSize, TypeAdapter  # Slow to import, and most commands need none.

    text = re.sub(r"bytes?$", "b", str(value).strip().lower())
    if whole := re.fullmatch(r"(\d{1,20})\s*b?", text):
        return int(whole[1])
    # ByteSize alone ignores whatever follows a match: it reads "1,000 MB" as one byte.
    if re.fullmatch(rf"{_NUMBER}\s*[kmgtp]i?b", text):
        return int(TypeAdapter(ByteSize).validate_python(text))
    raise InvalidValueError(f"{value!r} is not a size. Try 4096, 10MB or 10 MiB.")


def spell_duration(duration: timedelta | None) -> str:
    """A positive duration in words, so that minutes are not taken for months. It parses back.

    >>> spell_duration(parse_duration("6m")), spell_duration(parse_duration("36h"))
    ('6 minutes', '1 day 12 hours')
    """
    nouns = {"d": "day", "h": "hour", "m": "minute", "s": "second"}
    terms = re.findall(r"([\d.]+)([dhms])", format_duration(duration))
    return " ".join(f"{n} {nouns[unit]}{'s' * (n != '1')}" for n, unit in terms) or "never"


def format_size(size: int) -> str:
    """A size for people, such as `512 B` or `1.5 MiB`."""
    amount, units = float(size), ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while round(amount, 1) >= 1024 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    return f"{amount:.1f}".removesuffix(".0") + f" {units[0]}"


def counted(number: int, noun: str) -> str:
    """A number and its noun, such as `1 run` or `2,000 runs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(seconds: float) -> datetime:
    """The aware datetime of a time in Unix seconds."""
    return _EPOCH + timedelta(0, seconds)  # For a wild time, `fromtimestamp` raises OSError.


def aware(when: datetime) -> datetime:
    """The time with a zone. A naive one is local, or UTC if too far off to have a local time."""
    try:
        return when if when.tzinfo else when.astimezone()
    except (OverflowError, ValueError, OSError):
        return when.replace(tzinfo=UTC)


def utc_if_naive(when: datetime) -> datetime:
    """The time with a zone, for one that a framework or a database wrote in UTC without any."""
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def parse_moment(text: str) -> datetime:
    """An aware time, from ISO 8601, `now`, `today`, `yesterday`, `12h` or `12h ago`.

    Days start at local midnight, and a time without an offset is local.
    """
    typed = text.strip()
    word = typed.lower()
    if word == "now":
        return datetime.now(UTC)
    if word in ("today", "yesterday"):
        day = date.today() - timedelta(days=word == "yesterday")
        return datetime.combine(day, time()).astimezone()
    with suppress(ValueError, OverflowError):
        return aware(datetime.fromisoformat(re.sub(r" ?UTC$", "Z", typed.upper())))
    try:
        if ago := parse_duration(re.sub(r"(?i)\sago$", "", typed)):
            return datetime.now(UTC) - ago
    except InvalidValueError:
        # The text was meant as a duration, whose error explains more.
        if re.fullmatch(rf"{_NUMBER}[a-z ]*", word):
            raise
    except OverflowError:
        raise InvalidValueError(f"{typed!r} is too long ago.") from None
    raise InvalidValueError(
        f"{typed!r} is not a time. Try 2026-01-31, 2026-01-31T14:00Z, yesterday or 12h."
    )
