"""The sign: one small object beside a head, by which a writer asks the others to give way.

It is only advice. Anyone may overwrite or delete it, and a writer heeds each sign once, for a few
seconds at most. So one that is lost, damaged or left behind does no harm.
"""

import math
from collections.abc import Callable
from contextlib import suppress

from s3store import codec
from s3store.buckets.base import Missing
from s3store.buckets.client import Client
from s3store.errors import S3StoreError
from s3store.journal.forms import Count, Fields, Form, Time

_LONGEST = 5.0
_MAX_BYTES = 1024


class Notice(Fields):
    """What a sign says."""

    tag: str
    """The digits with which the writer's commit ids begin."""
    seq: Count
    """The `seq` of the head on which the writer last lost a race."""
    waited: Time
    """For how many seconds the writer has been trying."""
    needs: Time
    """How many seconds one more attempt may take."""


_NOTICE = Form("a sign", Notice)


class Sign:
    """One writer's use of the sign at `key`."""

    def __init__(self, client: Client, key: str, tag: str) -> None:
        self._client, self._runtime, self._key, self._tag = client, client.runtime, key, tag
        self.theirs: Notice | None = None
        """The last notice of another writer's that was read."""
        self.read_at = self._heeded_until = -math.inf
        self._ours_until: float | None = None

    def read(self) -> None:
        """Fetch the sign, and start to heed it if it is new and another writer's."""
        with suppress(S3StoreError, Missing):
            notice = _NOTICE.load(self._key, self._client.read(self._key, 0, _MAX_BYTES))
            if notice != self.theirs and notice["tag"] != self._tag:
                self.theirs, self.read_at = notice, self._runtime.monotonic()
                self._heeded_until = self.read_at + min(notice["needs"], _LONGEST)

    def outranks(self, waited: float) -> bool:
        """Whether another writer is asking for its turn, and has waited for longer than this."""
        heeded = self._runtime.monotonic() < self._heeded_until
        return heeded and self.theirs is not None and self.theirs["waited"] > waited

    def stop_heeding(self) -> None:
        self._heeded_until = -math.inf

    def put_up(self, seq: int, waited: float, needs: float) -> None:
        """Ask the others to give way, unless our last notice still has time to run."""
        now = self._runtime.monotonic()
        if self._ours_until is None or now >= self._ours_until:
            self._ours_until = now + needs
            body = codec.dumps(Notice(tag=self._tag, seq=seq, waited=waited, needs=needs))
            self._send(lambda: self._client.put(self._key, body))

    def take_down(self) -> None:
        """Delete the sign, if this writer has put one up."""
        if self._ours_until is not None:
            self._ours_until = None
            self._send(lambda: self._client.delete([self._key]))

    def _send(self, request: Callable[[], object]) -> None:
        """Make the request in the background, and ignore a failure."""

        def chore() -> None:
            with suppress(S3StoreError):
                request()

        self._runtime.background(chore)
