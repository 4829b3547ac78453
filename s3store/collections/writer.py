"""Writers: the one way to say "only if nobody else has written since I read".

A version alone cannot say that. After a write whose outcome is unknown, or while several of its
own writes are under way, a worker does not know which version to expect. So each write through a
writer leaves a stamp in the record, by which the writer recognises its own work.
"""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from s3store import codec
from s3store.errors import InvalidValueError, NotFoundError, StaleError
from s3store.journal import kept
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.view import View

T = TypeVar("T")

Revision = int | str
"""What a writer compares: a record's version, or a digest of one key of its metadata. It is 0 while
that does not exist."""
RevisionOf = Callable[[View, str], Revision]

SECTION = kept.declare("writers", kept.BOOKKEEPING)


class Writer:
    """Guards a conversation, a run or a checkpoint thread from the moment when it was read.

    Pass it as `writer=` to a read, and then to each write. A write lands only if nobody else has
    written since that read. Otherwise it raises `StaleError`, and so does every later write
    through this writer: read again with a new one.

    >>> import s3store
    >>> chats, writer = s3store.open("memory://writer").conversations, s3store.Writer()
    >>> _ = chats.append("c1", "Hello")
    >>> _ = chats.read("c1", writer=writer)
    >>> chats.append("c1", "Mine", writer=writer).conversation_version
    2

    Only the first read counts. `version` stands in for it, with 0 for a record that must not exist
    yet. With neither, the first write lands whatever is there, and the writer guards from then on.

    `line` narrows the guard to one key of a conversation's metadata, so that several agents can
    share the conversation. Each write must then give that key a value that it has not had before.

    Threads and tasks may share a writer. A copy, also in a forked process, is a rival that starts
    from the same point.
    """

    def __init__(self, version: int | None = None, *, line: str = "") -> None:
        if not (version is None or (type(version) is int and version >= 0)):
            raise InvalidValueError(f"version must be a whole number from 0, not {version!r:.40}.")
        if not isinstance(line, str) or (line and version):
            raise InvalidValueError("line is a key of metadata, and has no version but 0.")
        self._line = line
        self._revision: Revision | None = version
        self._record: str | None = None
        self._tokens: dict[int, str] = {}  # By process id, so that a fork has a token of its own.
        self._has_written = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tokens": {}, "_has_written": False}

    @property
    def has_written(self) -> bool:
        """Whether a write through this writer has been acknowledged and gave a new version."""
        return self._has_written

    def _read(self, journal: Journal, revision_of: RevisionOf, reader: Callable[[View], T]) -> T:
        self._bind(journal)
        seen: Revision | None = None

        def noting(view: View) -> T:
            nonlocal seen
            seen = revision_of(view, self._line)
            return reader(view)

        try:
            result = journal.read(noting)
        except NotFoundError:
            self._start_at(seen)  # Finding the record absent also starts the guard.
            raise
        self._start_at(seen)
        return result

    def _commit(
        self, journal: Journal, revision_of: RevisionOf, change: Callable[[Draft], T], linger: float
    ) -> T:
        self._bind(journal)
        token = self._tokens.setdefault(os.getpid(), journal.engine.runtime.token())

        def guarded(draft: Draft) -> tuple[T, Revision | None]:
            before = revision_of(draft, self._line)
            if self._revision not in (None, before) and not self._wrote_last(draft, before):
                raise self._overtaken(draft)
            result = change(draft)
            if (after := revision_of(draft, self._line)) == before:
                return result, None
            draft[SECTION].put(self._line, codec.dumps([token, after]))
            return result, after

        result, moved_to = journal.commit(guarded, linger=linger)
        if moved_to is not None:
            self._revision, self._has_written = moved_to, True
        return result

    @property
    def _token(self) -> str | None:
        """The token in this writer's stamps in this process, once it has begun a write."""
        return self._tokens.get(os.getpid())

    def _wrote_last(self, view: View, revision: Revision) -> bool:
        """Whether the write that brought the line to this revision was its own."""
        stamp = view[SECTION].get(self._line)
        return stamp is not None and stamp.value == codec.dumps([self._token, revision])

    def _bind(self, journal: Journal) -> None:
        if self._record not in (None, journal.address.head):
            raise InvalidValueError(
                f"This writer guards another record. Make a new one for the {journal.address}."
            )
        self._record = journal.address.head

    def _start_at(self, revision: Revision | None) -> None:
        if self._revision is None:
            self._revision = revision

    def _overtaken(self, view: View) -> StaleError:
        what = f"{self._line!r} of the {view.address}" if self._line else f"the {view.address}"
        return StaleError(
            f"Someone else has {'changed' if view.facts else 'deleted'} {what} since this worker "
            "loaded it. This write was refused, and any earlier ones stay. Load it again to go on."
        )
