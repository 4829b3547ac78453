"""Every error that s3store raises, grouped by what the caller should do next."""

import logging


class S3StoreError(Exception):
    """The base class of all of s3store's errors. Catch it to handle any of them."""


class NotFoundError(S3StoreError, LookupError):
    """The thing does not exist. An outage, a refusal or damage is never reported this way."""


class ConflictError(S3StoreError):
    """Someone else is in the way, so this write was refused. Read again and retry."""


class StaleError(ConflictError):
    """The record has changed since the caller read it. Repeating the same write cannot succeed."""


class LeasedError(ConflictError):
    """Someone else holds the record's lease. The same write may succeed once it is released."""


class LeaseLostError(ConflictError):
    """The caller's lease ran out or was taken over, so this write was refused."""


class HeldError(S3StoreError):
    """The record is on hold, so it cannot be deleted. `retention.release` lifts the hold."""


class InvalidNameError(S3StoreError, ValueError):
    """An id or a name breaks the rules. Refused before any request."""


class InvalidValueError(S3StoreError, ValueError):
    """An argument is wrong, or a value would not come back as it was given. Nothing was written."""


class LimitError(S3StoreError):
    """A limit, which `limit` carries, was passed. Nothing was written."""

    def __init__(self, message: str, limit: int) -> None:
        super().__init__(message, limit)
        self.limit = limit

    def __str__(self) -> str:
        return str(self.args[0])


class TooLargeError(LimitError):
    """A value, artifact, output or workspace is over its limit in bytes. Nothing was written."""


class TooManyError(LimitError):
    """A conversation would have more artifacts or files than its limit. Nothing was written."""


class UnavailableError(S3StoreError):
    """The storage could not be reached in time, or is full. Nothing was written."""


class OutcomeUnknownError(S3StoreError):
    """The write may have landed, or may yet. Read before repeating it."""


class CorruptError(S3StoreError):
    """The object `key` is damaged or missing, and `reason` says how. `Archive.check` finds all."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"The object {self.key} is damaged: {self.reason}. "
            "Restore it from a backup; `s3store check` lists all damage."
        )


def log_damage(damage: CorruptError) -> None:
    """An `on_damage` for a listing whose interface cannot report a record that it left out."""
    logging.getLogger("s3store").warning("A listing left out a record. %s", damage)


class ConfigError(S3StoreError):
    """The settings, the bucket or the server are unfit. Retrying will not help."""


class AccessDeniedError(ConfigError):
    """The credentials, or the `read_only` setting, do not allow this request."""
