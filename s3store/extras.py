"""Turning a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """An optional part of s3store was used without its dependencies."""


@contextmanager
def requires(extra: str) -> Iterator[None]:
    """Wraps the imports that need `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the {extra} extra ({error.name} is not installed). "
            f'In a checkout of s3store, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
