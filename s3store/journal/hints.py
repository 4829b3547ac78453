"""Hints and notes: objects that save a listing or a job some reads. Losing one costs only time."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from s3store import codec
from s3store.buckets.base import Missing
from s3store.errors import CorruptError
from s3store.journal import frames
from s3store.journal.engine import Engine
from s3store.journal.forms import Form

T = TypeVar("T")

_MAX_BYTES = 2**31


def read(engine: Engine, key: str, form: Form[dict[str, T]]) -> dict[str, T]:
    """The hints under `key`; none if the object is missing, empty or damaged."""
    return load(engine, key, form) or {}


def load(engine: Engine, key: str, form: Form[T]) -> T | None:
    """Like `read`, for content of any form, with None for none."""
    with suppress(Missing, CorruptError):
        if (fetched := engine.client.get(key, limit=_MAX_BYTES)) and fetched.data:
            return form.load(key, frames.expand(key, fetched.data, _MAX_BYTES))
    return None


def write(engine: Engine, key: str, hints: Mapping[str, object]) -> None:
    """Replace the hints. With none, the object is emptied: nothing under `heads/` is deleted."""
    engine.client.put(key, frames.compress(codec.dump_tree(hints), 1) if hints else b"")
