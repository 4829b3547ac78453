"""The server check: whether conditions on writes work, and how the server wants an ETag written.

It has two halves, so that an ordinary server costs one trip:

1. Before the first write, false conditions must be refused. Safety rests on this (invariant 11).
2. True conditions must be accepted. The first replacement of any object proves that. If instead a
   writer is refused, reads again and comes back with the same ETag, it lost no race: the server
   wants ETags written the other way, or refuses everything. Only then is this half tested.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from s3store.buckets.base import BadRequest
from s3store.errors import ConfigError
from s3store.runtime import Runtime

_WRONG_ETAG = "0" * 32
_REFUSALS_REMEMBERED = 256


class BrokenConditions(ConfigError):
    """The server ignores a condition that is false, or refuses one that is true."""


class Conditions:
    """What is known of one server's conditional writes.

    `probe(key, etag)` sends one, and says whether it was accepted; None means that it was refused
    after an attempt that may have landed. `etag_of(key)` reads an ETag, or None if there is none.
    """

    def __init__(
        self,
        runtime: Runtime,
        probe: Callable[[str, str | None], bool | None],
        etag_of: Callable[[str], str | None],
    ) -> None:
        self.quoted = False
        """Whether If-Match gets its ETag in quotes. Most servers take it either way."""
        self._runtime, self._probe, self._etag_of = runtime, probe, etag_of
        self._verified_on: str | None = None
        self._accepts = False
        self._refusals: deque[tuple[str, str | None]] = deque(maxlen=_REFUSALS_REMEMBERED)

    def verify(self, key: str) -> None:
        """Run the first half of the check on the object `key`, unless it has been passed."""
        if self._verified_on is None:
            self._choose_quotes(partial(self._require_refusals, key))
            self._verified_on = key

    def examine(self, key: str) -> None:
        """Run both halves of the check on the object `key`."""
        self._choose_quotes(partial(self._require_both, key))
        self._accepts = True

    def condition(self, key: str, etag: str | None) -> str | None:
        """The ETag as a write of `key` should send it."""
        if not self._accepts and self._verified_on and (key, etag) in self._refusals.copy():
            self.examine(self._verified_on)
        return etag and _written(etag, self.quoted)

    def refused(self, key: str, etag: str | None) -> None:
        """Note that the server refused a write."""
        self._refusals.append((key, etag))

    def accepted(self, etag: str | None) -> None:
        """Note that the server accepted a write."""
        if etag is not None:
            self._accepts = True

    def _choose_quotes(self, test: Callable[[bool], None]) -> None:
        """Keep the way of writing ETags if it passes the test, or change to the other if that does.

        Other threads go on writing meanwhile, so nothing changes before a test has been passed.
        """
        present = self.quoted
        try:
            test(present)
        except (BadRequest, BrokenConditions) as failure:
            try:
                test(not present)
            except BadRequest:
                raise failure from None
            self.quoted = not present

    def _require_refusals(self, key: str, quoted: bool) -> None:
        probe, false = partial(self._probe, key), (None, _written(_WRONG_ETAG, quoted))
        # On a fresh archive either write may create the object, even in an attempt whose reply is
        # lost. After that round it exists, and an accepted write has no excuse.
        proven = self._runtime.map(probe, false) == [False, False]
        if not proven and any(self._runtime.map(probe, false)):
            raise BrokenConditions(
                "The server ignores conditional writes (If-Match and If-None-Match), so writers "
                "would overwrite each other. Use one that honours them, such as S3 or MinIO."
            )

    def _require_both(self, key: str, quoted: bool) -> None:
        self._require_refusals(key, quoted)
        etag, refused = self._etag_of(key), None
        while etag not in (None, refused):  # Under KMS, another process's check changes the ETag.
            if self._probe(key, etag and _written(etag, quoted)):
                return
            etag, refused = self._etag_of(key), etag
        raise BrokenConditions(
            "The server refuses conditional writes whose condition is true, with the ETag in "
            "quotes or without, so no record could be changed. Use one such as S3 or MinIO."
        )


def _written(etag: str, quoted: bool) -> str:
    return f'"{etag}"' if quoted else etag
