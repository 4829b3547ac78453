"""Clear errors for an optional dependency that is missing, or that has changed."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class MissingExtraError(ImportError):
    """An optional part of s3store was used without its dependencies."""


@contextmanager
def requires(extra: str) -> Iterator[None]:
    """A `with` block for the imports that need `extra`.

    If one is not installed, it raises `MissingExtraError` with the command that installs it.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the {extra} extra ({error.name} is not installed). "
            f'Install s3store again with it. In a checkout, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error


def private_name(distribution: str, path: str) -> Any:
    """Look up something that a framework does not promise to keep, as `module:Class.attribute`.

    If it is gone, the `ImportError` says so, rather than leaving a safeguard silently off.
    """
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise changed(distribution, path) from error


def changed(distribution: str, what: str) -> ImportError:
    """The error for something that s3store relies on, and that a framework has dropped."""
    return ImportError(
        f"s3store relies on {what}, which the installed {distribution} does not have. "
        f"Upgrade s3store, or install an earlier {distribution}."
    )
