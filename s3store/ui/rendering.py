"""The templates, and how they write times, sizes and counts. Everything is escaped."""

import math
from contextlib import suppress
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from s3store import filenames, units
from s3store.ui import colours, inner, timeline, tracebacks, values


def local(moment: datetime) -> str:
    """The time in this machine's zone, which is also the browser's."""
    with suppress(OverflowError, ValueError, OSError):  # A tool call may give any year.
        moment = moment.astimezone().replace(tzinfo=None)
    return moment.isoformat(" ", "seconds")


def zone() -> str:
    """The name of this machine's time zone."""
    return str(datetime.now().astimezone().tzname())


def seconds(amount: float | None) -> str:
    """A duration in the unit that suits it, such as `12 ms` or `3.5 min`."""
    if amount is None or not math.isfinite(amount):
        return ""
    if abs(amount) < 0.9995:
        return f"{amount * 1000:.{1 if abs(amount) < 0.01 else 0}f} ms"
    for most, unit, name in (120, 1, "s"), (7200, 60, "min"), (172_800, 3600, "h"):
        if abs(amount) < most:
            return f"{amount / unit:.3g} {name}"
    return f"{amount / 86_400:,.4g} days"


def brief(number: int) -> str:
    """A large number in about three digits, such as `12.3k`."""
    for unit, name in (10**12, "T"), (10**9, "B"), (10**6, "M"), (1000, "k"):
        if number >= unit * 0.9995:
            return f"{number / unit:.3g}{name}"
    return str(number)


templates = Environment(
    loader=PackageLoader("s3store.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "brief": brief,
    "clip": values.clip,
    "coloured": colours.coloured,
    "count": units.counted,
    "digits": "{:,}".format,
    "duration": units.format_duration,
    "gist": tracebacks.gist,
    "line": values.line,
    "local": local,
    "seconds": seconds,
    "size": units.format_size,
    "started": timeline.started,
    "took": timeline.duration,
    "tree": values.tree,
    "visible": filenames.visible,
}
templates.globals |= {
    "ITEM": values.ITEM,
    "PAGE": values.PAGE,
    "holding": inner.holding,
    "zone": zone,
}
