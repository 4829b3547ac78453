"""An error as a page shows it."""

from typing import NamedTuple

from s3store import errors


class Problem(NamedTuple):
    status: int
    title: str
    text: str


_PROBLEMS: list[tuple[type[Exception], int, str]] = [
    (errors.NotFoundError, 404, "Not found"),
    (errors.ConflictError, 409, "Someone else wrote first"),
    (errors.HeldError, 409, "On hold"),
    (errors.InvalidNameError, 400, "That name will not do"),
    (errors.InvalidValueError, 400, "That value will not do"),
    (errors.LimitError, 413, "Over the limit"),
    (errors.AccessDeniedError, 403, "Not allowed"),
    (errors.CorruptError, 500, "Damaged"),
    (errors.OutcomeUnknownError, 503, "The write may have landed"),
    (errors.S3StoreError, 503, "The archive is not available"),
]


def explain(error: Exception) -> Problem:
    for kind, status, title in _PROBLEMS:
        if isinstance(error, kind):
            return Problem(status, title, str(error))
    return Problem(500, "The dashboard failed", f"{type(error).__name__}: {error}")
