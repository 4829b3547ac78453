"""Reading the parts of a page side by side, where the page can do without some of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from s3store import NotFoundError, S3StoreError
from s3store.archive import at_once
from s3store.ui.problems import Problem, explain
from s3store.ui.visit import Visit

T = TypeVar("T")


def outcomes(visit: Visit, *reads: Callable[[], object]) -> list[Any]:
    """Like `at_once`, but the error of a read that fails is returned in place of its result."""

    def attempt(read: Callable[[], object]) -> object:
        try:
            return read()
        except S3StoreError as error:
            return error

    return at_once(visit.archive, *(partial(attempt, read) for read in reads))


def required(outcome: T | S3StoreError) -> T:
    """The result of a read. If the read failed, this raises its error."""
    if isinstance(outcome, S3StoreError):
        raise outcome
    return outcome


def optional(outcome: T | S3StoreError) -> T | None:
    """The result of a read, or None if it failed."""
    return None if isinstance(outcome, S3StoreError) else outcome


def is_absent(outcome: object) -> bool:
    """Whether a read found that there is no such record."""
    return isinstance(outcome, NotFoundError)


def problems_in(*found: object) -> list[Problem]:
    """The failures among these outcomes. An absent record is no failure."""
    return [
        explain(each) for each in found if isinstance(each, S3StoreError) and not is_absent(each)
    ]
