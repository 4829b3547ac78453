"""What the pages of a conversation and of a thread share: the messages, and the side panel."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from s3store import (
    ArtifactInfo,
    Conversation,
    Excerpt,
    NotFoundError,
    OutputInfo,
    Page,
    Run,
    RunState,
    WorkspaceSnapshot,
)
from s3store.readable import adk
from s3store.ui import messages, values
from s3store.ui.pages._reads import optional, outcomes, problems_in
from s3store.ui.problems import Problem
from s3store.ui.visit import PAGE_SIZE, Visit

_BESIDE = 10
"""How many runs and outputs are listed beside the messages."""
_LIVE_MOST = 250
"""How many messages a page that updates itself shows before it drops the oldest."""


class Chat(NamedTuple):
    """The conversation or thread whose messages are shown."""

    kind: str
    """`conversation` or `thread`, which is also the name of its page."""
    id: str
    subgraphs: bool

    @classmethod
    def shown(cls, visit: Visit, kind: str) -> Self:
        """The record that the address of a conversation's or a thread's page names."""
        return cls(kind, visit["id"], "subgraphs" in visit.query)

    @classmethod
    def owning(cls, visit: Visit) -> Self:
        """The record that the address of a message's page names."""
        kind = "thread" if "thread" in visit.query else "conversation"
        return cls(kind, visit[kind], "subgraphs" in visit.query)

    def link(self, visit: Visit, **fields: object) -> str:
        """The address of the record's own page."""
        return visit.link(self.kind, id=self.id, subgraphs=int(self.subgraphs) or None, **fields)

    def file_link(self, visit: Visit, name: str, version: int | None = None) -> str:
        """The address of an artifact. A name such as `user:a.txt` is a file of ADK's user."""
        scope, owner = visit.scope, self.id
        if name.startswith(adk.USER_PREFIX):
            inside, owner = adk.USER_FILES
            scope, name = [*scope, inside], name.removeprefix(adk.USER_PREFIX)
        return visit.link("artifact", scope=scope, name=name, version=version, conversation=owner)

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


def window(visit: Visit, chat: Chat) -> Window:
    """The messages that the address asks for, or else the last ones.

    In the address, `at` is the id of a message to show. `from` is the number of the first message,
    and `to` that of the last. `since` asks for every message from that number on, which is how a
    page that updates itself keeps the messages that it already shows.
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


def side(visit: Visit, id: str) -> Side:
    """Read the side panel. Failures are only noted, since the messages matter more."""
    archive = visit.archive
    found = outcomes(
        visit,
        partial(archive.runs.list, conversation_id=id, limit=_BESIDE),
        partial(archive.artifacts.list, id),
        partial(archive.outputs.list, conversation_id=id, limit=_BESIDE),
        archive.workspaces.open(id).snapshots,
    )
    return Side._make([*map(optional, found), problems_in(*found)])


def is_bare(conversation: Conversation) -> bool:
    """Whether the conversation only owns things, such as a thread's files, and has no messages."""
    return not (conversation.version or conversation.message_count)


def has_no_news(visit: Visit, summary: Callable[[str], object]) -> bool:
    """Whether this visit is a poll, and neither the record nor its run in progress has changed.

    `summary` reads something cheap that changes with the record. A page's first load carries no
    stamp, because its parts are read side by side and may be of different moments. So the first
    poll always counts as news.
    """
    if not visit.is_poll:
        return False
    state = None
    if busy := visit.query.pop("busy", None):
        with suppress(NotFoundError):
            state = str(visit.archive.runs.get(busy).state)
    return visit.has_seen(summary(visit["id"]), state)


def pin(visit: Visit, shown: Window) -> None:
    """Make the page's links to itself keep these messages in view when newer ones arrive."""
    if shown.last == shown.total:
        visit.query |= {"since": str(shown.first)}
        for name in "from", "to":
            visit.query.pop(name, None)


def _window(visit: Visit, excerpt: Excerpt, *, lost: bool = False) -> Window:
    """The message that `at` names is shown at full length, as a search may match its middle."""
    at = visit.query.get("at")
    cards = [messages.card(m, values.PAGE if m.id == at else values.ITEM) for m in excerpt.messages]
    return Window(cards, excerpt.start + 1, excerpt.total, lost)
