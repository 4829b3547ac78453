"""The tools for an agent that serves many conversations. Each framework's tools wrap these."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypedDict, Unpack

from s3store import Archive, ConfigError, S3StoreError, aio
from s3store.archive import ArchiveLike, as_archive
from s3store.collections._base import check_count
from s3store.collections._preview import preview
from s3store.names import Id, check_id
from s3store.tools.artifacts import ArtifactTools
from s3store.tools.base import Arguments, ToolResult, Tools, log
from s3store.tools.outputs import MIN_BYTES, OutputTools
from s3store.tools.specs import Spec

Folder = str | os.PathLike[str]


class Found(NamedTuple):
    """What a framework knows of the conversation that a call belongs to."""

    conversation_id: Id | None
    scope: Sequence[Id] = ()
    """The names of its scope, below the toolkit's archive."""
    stored_in: Archive | None = None
    """The archive of its session or checkpointer, if known. Its scope overrides `scope`."""

    def within(self, archive: Archive) -> Archive:
        """The conversation's scope, in this archive."""
        if not self.stored_in:
            return archive.scope(*self.scope)
        own, its = archive.scope_names, self.stored_in.scope_names
        return archive.scope(*(its[len(own) :] if its[: len(own)] == own else its))


class Place(NamedTuple):
    """The conversation of one call, and its scope."""

    archive: Archive
    conversation_id: str


class Routing(TypedDict, total=False):
    """Functions that choose a call's conversation and scope, given the framework's context.

    Without them, the tools use what the framework itself knows.
    """

    conversation: Callable[[Any], Id]
    """Gives the conversation's id."""
    scope: Callable[[Any], Id | Sequence[Id]]
    """Gives the name of the scope below the archive, or a list of nested names."""


class OutputOptions(Routing, total=False):
    """The limits of `outputs.truncate`, and `unowned` as for `OutputTools`."""

    max_lines: int
    max_bytes: int
    keep: str
    unowned: bool


class ArtifactOptions(Routing, total=False):
    """The options of a framework's artifact tools."""

    workspace: Folder | Callable[[Any], Folder | None] | None
    """The working folder, whose files the tools may read and write, or a function that gives it."""


class Toolkit:
    """A set of tools that finds its conversation anew for each call.

    `find` is given the framework's context for the call. `hint` tells a user how to name a
    conversation in that framework.
    """

    SPECS: ClassVar[Mapping[str, Spec]]

    def __init__(
        self,
        archive: ArchiveLike,
        find: Callable[[Any], Found],
        hint: str,
        *,
        conversation: Callable[[Any], Id] | None = None,
        scope: Callable[[Any], Id | Sequence[Id]] | None = None,
    ) -> None:
        for name, function in ("conversation", conversation), ("scope", scope):
            if not (function is None or callable(function)):
                raise ConfigError(f"{name} must be a function of the call's context.")
        self.archive = as_archive(archive)
        self._find, self._hint = find, hint
        self._conversation, self._scope = conversation, scope

    def place(self, context: Any) -> Place:
        """Where this call's conversation is. Raises `ConfigError` if it has none."""
        found = self._find(context)
        id = self._conversation(context) if self._conversation else found.conversation_id
        if id is None:
            raise ConfigError(
                f"The tools {', '.join(self.SPECS)} need a conversation, and this run has none. "
                f"{self._hint}, or give conversation= a function that names it."
            )
        if self._scope:
            chosen = self._scope(context)
            scope = chosen if isinstance(chosen, list | tuple) else [check_id(chosen, "scope")]
            found = Found(id, scope)
        return Place(found.within(self.archive), check_id(id, "conversation id"))

    def call(self, context: Any, name: str, arguments: Arguments) -> ToolResult:
        """Run a tool in this call's conversation."""
        return self._tools(context).call(name, arguments)

    async def acall(self, context: Any, name: str, arguments: Arguments) -> ToolResult:
        """Like `call`, without blocking the event loop."""
        return await self._tools(context).acall(name, arguments)

    def _tools(self, context: Any) -> Tools:
        raise NotImplementedError


class ArtifactKit(Toolkit):
    """The artifact tools, for any conversation."""

    SPECS = ArtifactTools.SPECS

    def __init__(
        self,
        archive: ArchiveLike,
        find: Callable[[Any], Found],
        hint: str = "Name one",
        *,
        workspace: Folder | Callable[[Any], Folder | None] | None = None,
        **routing: Unpack[Routing],
    ) -> None:
        super().__init__(archive, find, hint, **routing)
        self._workspace = workspace

    def _tools(self, context: Any) -> Tools:
        archive, id = self.place(context)
        folder = self._workspace(context) if callable(self._workspace) else self._workspace
        return ArtifactTools(id, folder, archive)


class OutputKit(Toolkit):
    """Truncation, and the tools that read back what it left out, for any conversation."""

    SPECS = OutputTools.SPECS

    def __init__(
        self,
        archive: ArchiveLike,
        find: Callable[[Any], Found],
        hint: str = "Name one",
        *,
        max_lines: int = 200,
        max_bytes: int = 16_000,
        keep: str = "both",
        unowned: bool = False,
        **routing: Unpack[Routing],
    ) -> None:
        super().__init__(archive, find, hint, **routing)
        check_count("max_lines", max_lines, 1, optional=False)
        check_count("max_bytes", max_bytes, MIN_BYTES, optional=False)
        self._limits: dict[str, Any] = {
            "max_lines": max_lines,
            "max_bytes": max_bytes,
            "keep": keep,
        }
        preview("", id="", **self._limits)  # It refuses a bad `keep` before any tool has run.
        self._unowned = unowned

    def shorten(self, place: Place, tool: str, text: str) -> str | None:
        """Store a tool's result and return its preview, or None if the result is to stay whole.

        It stays whole if it fits, or if it could not be stored, which is logged.
        """
        if tool in self.SPECS:  # Their answers are bounded, and end with a notice of their own.
            return None
        archive, id = place
        try:
            cut = archive.outputs.truncate(text, conversation_id=id, **self._limits)
        except S3StoreError as error:
            log.warning(
                "The result of %s was not stored, so the model gets it whole: %s", tool, error
            )
            return None
        return cut.preview if cut.id else None

    async def ashorten(self, place: Place, tool: str, text: str) -> str | None:
        """Like `shorten`, without blocking the event loop."""
        return await aio.call(self.shorten, place, tool, text)

    def _tools(self, context: Any) -> Tools:
        archive, id = self.place(context)
        return OutputTools(id, archive, max_bytes=self._limits["max_bytes"], unowned=self._unowned)
