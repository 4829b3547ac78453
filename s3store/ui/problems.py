"""An error as a page shows it."""

from typing import NamedTuple

from s3store import (
    AccessDeniedError,
    ConflictError,
    CorruptError,
    HeldError,
    InvalidNameError,
    InvalidValueError,
    LimitError,
    NotFoundError,
    OutcomeUnknownError,
    S3StoreError,
)


class Problem(NamedTuple):
    """The HTTP status, the heading and the text that explain an error."""

    status: int
    title: str
    text: str


_PROBLEMS: list[tuple[type[Exception], int, str]] = [
    (NotFoundError, 404, "Not found"),
    (ConflictError, 409, "Someone else wrote first"),
    (HeldError, 409, "On hold"),
    (InvalidNameError, 400, "That name will not do"),
    (InvalidValueError, 400, "That value will not do"),
    (LimitError, 413, "Over the limit"),
    (AccessDeniedError, 403, "Not allowed"),
    (CorruptError, 500, "Damaged"),
    (OutcomeUnknownError, 503, "The write may have landed"),
    (S3StoreError, 503, "The archive is not available"),
]


def explain(error: Exception) -> Problem:
    """The error as a `Problem`. One that is not s3store's own is a bug of the dashboard."""
    for kind, status, title in _PROBLEMS:
        if isinstance(error, kind):
            return Problem(status, title, str(error))
    return Problem(500, "The dashboard failed", f"{type(error).__name__}: {error}")
