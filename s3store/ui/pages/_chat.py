"""What the pages of a conversation and of a thread share: a window of messages, and its side."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self, TypeVar

from s3store import (
    ArtifactInfo,
    Conversation,
    Excerpt,
    NotFoundError,
    OutputInfo,
    Page,
    Run,
    RunState,
    S3StoreError,
    WorkspaceSnapshot,
)
from s3store.ui import messages, values
from s3store.ui.problems import Problem, explain
from s3store.ui.visit import PAGE_SIZE, Visit

T = TypeVar("T")

ADK_USER_FILES = "user", "files"
"""The scope below a user's, and the conversation, in which ADK's `user:` files are."""
_BESIDE = 10
"""How many runs and outputs are listed beside the messages."""
_LIVE_MOST = 250
"""How many messages a live page gathers before it lets go of its oldest."""


class Chat(NamedTuple):
    """The record whose messages are shown."""

    kind: str
    """`conversation` or `thread`, which is also the name of its page."""
    id: str
    subgraphs: bool

    @classmethod
    def shown(cls, visit: Visit, kind: str) -> Self:
        """The record of its own page."""
        return cls(kind, visit["id"], "subgraphs" in visit.query)

    @classmethod
    def owning(cls, visit: Visit) -> Self:
        """The record of a page about one of its messages."""
        kind = "thread" if "thread" in visit.query else "conversation"
        return cls(kind, visit[kind], "subgraphs" in visit.query)

    def link(self, visit: Visit, **fields: object) -> str:
        """The address of its own page."""
        return visit.link(self.kind, id=self.id, subgraphs=int(self.subgraphs) or None, **fields)

    def user_files(self, visit: Visit) -> dict[str, object]:
        """The fields of an address that lead from an ADK session to its user's files."""
        return {"scope": [*visit.scope, ADK_USER_FILES[0]], "conversation": ADK_USER_FILES[1]}

    def message_link(self, visit: Visit, page: str, id: str, **fields: object) -> str:
        """The address of a page about one of its messages."""
        owner = {self.kind: self.id, "subgraphs": int(self.subgraphs) or None}
        return visit.link(page, **owner, id=id, **fields)


class Window(NamedTuple):
    """The messages of one page. They are numbered from 1."""

    cards: list[messages.Card]
    first: int
    total: int
    lost: bool
    """Whether the address names a message that the record does not have."""

    @property
    def last(self) -> int:
        return self.first + len(self.cards) - 1


class Side(NamedTuple):
    """What is listed beside the messages. A list that could not be read is None."""

    runs: Page[Run] | None
    artifacts: list[ArtifactInfo] | None
    outputs: Page[OutputInfo] | None
    snapshots: list[WorkspaceSnapshot] | None
    problems: list[Problem]

    @property
    def busy(self) -> str | None:
        """The id of the newest run that has yet to end."""
        return next((run.id for run in self.runs or () if run.state == RunState.IN_PROGRESS), None)


def pool() -> ThreadPoolExecutor:
    """Enough threads for all the reads of a page to share their trips."""
    return ThreadPoolExecutor(16)


def window(visit: Visit, chat: Chat) -> Window:
    """The messages that the address asks for, or else the last.

    `at` names a message and `from` a number to start at. `to` is a number to end at, for the
    page before. `since` is how a live page keeps the messages that it has.
    """
    read = partial(visit.archive.excerpt, chat.id, kind=chat.kind, subgraphs=chat.subgraphs)
    start, end, since = (visit.number(name) for name in ("from", "to", "since"))
    if since:
        found, before, total = read(count=_LIVE_MOST)
        skipped = max((since - 1 if since <= total else total - PAGE_SIZE) - before, 0)
        return _window(visit, Excerpt(found[skipped:], before + skipped, total))
    if end:
        return _window(visit, read(count=min(end, PAGE_SIZE), start=max(end - PAGE_SIZE, 0)))
    if start:
        return _window(visit, read(count=PAGE_SIZE, start=start - 1))
    if at := visit.query.get("at"):
        with suppress(NotFoundError):
            return _window(visit, read(count=PAGE_SIZE, around=at))
    return _window(visit, read(count=PAGE_SIZE), lost=bool(at))


def start_side(visit: Visit, id: str, threads: ThreadPoolExecutor) -> Callable[[], Side]:
    """Begin to read the side. The messages are worth seeing even if it fails."""
    archive = visit.archive
    runs = threads.submit(archive.runs.list, conversation_id=id, limit=_BESIDE)
    artifacts = threads.submit(archive.artifacts.list, id)
    outputs = threads.submit(archive.outputs.list, conversation_id=id, limit=_BESIDE)
    snapshots = threads.submit(archive.workspaces.open(id).snapshots)

    def finish() -> Side:
        problems: list[Problem] = []
        return Side(
            settled(runs, problems),
            settled(artifacts, problems),
            settled(outputs, problems),
            settled(snapshots, problems),
            problems,
        )

    return finish


def settled(read: Future[T], problems: list[Problem]) -> T | None:
    """What was read, or None if there is no such record. Any other failure joins `problems`."""
    try:
        return read.result()
    except NotFoundError:
        return None
    except S3StoreError as error:
        problems.append(explain(error))
        return None


def is_bare(conversation: Conversation) -> bool:
    """Whether it has had no write of its own, as when it only owns the files of a thread."""
    return not (conversation.version or conversation.message_count)


def is_quiet(visit: Visit, summary: Callable[[str], object]) -> bool:
    """Whether a live page asks, and neither its record nor the run that it waits for has changed.

    A page's first load has no stamp, since its parts are read side by side. A poll's answer has.
    """
    if not visit.is_poll:
        return False
    state = None
    if busy := visit.query.pop("busy", None):
        with suppress(NotFoundError):
            state = str(visit.archive.runs.get(busy).state)
    return visit.has_seen(summary(visit["id"]), state)


def pin(visit: Visit, shown: Window) -> None:
    """Make the page's links to itself keep these messages, even once newer ones have come."""
    if shown.last == shown.total:
        visit.query |= {"since": str(shown.first)}
        for name in "from", "to":
            visit.query.pop(name, None)


def _window(visit: Visit, excerpt: Excerpt, *, lost: bool = False) -> Window:
    """The marked message gets a whole page's room, since a search may have matched its middle."""
    at = visit.query.get("at")
    cards = [messages.card(m, values.PAGE if m.id == at else values.ITEM) for m in excerpt.messages]
    return Window(cards, excerpt.start + 1, excerpt.total, lost)
