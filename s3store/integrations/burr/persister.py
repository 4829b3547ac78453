"""Burr's state persisters, on `archive.checkpoints`: a thread for each application."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any, Self

from burr.common.types import BaseCopyable
from burr.core import ApplicationBuilder, State
from burr.core.persistence import AsyncBaseStatePersister, BaseStatePersister, PersistedStateData
from pydantic import AnyUrl

from s3store import (
    Archive,
    Checkpoint,
    CorruptError,
    InvalidNameError,
    InvalidValueError,
    NotFoundError,
    aio,
    codec,
)
from s3store.archive import ArchiveLike, as_archive, identity
from s3store.errors import log_damage
from s3store.integrations.burr import _private
from s3store.integrations.burr._guard import Guard, Position

_FRAMEWORK = "burr"
_APPS_REMEMBERED = 50_000
_REBUILT = (Enum, PurePath, AnyUrl, dict, str, int, float)
"""Types that a dumped pydantic model may hold, and that pydantic rebuilds from plain values."""

Builder = ApplicationBuilder[Any] | None


def partition(archive: Archive, partition_key: str | None) -> Archive:
    """Each partition is a scope; the default one is the archive itself."""
    return archive if partition_key in (None, "") else archive.scope(str(partition_key))


class _Persister(BaseCopyable):
    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        serde_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.archive = as_archive(archive)
        self.serde_kwargs = serde_kwargs or {}
        self._last: OrderedDict[Hashable, Position] = OrderedDict()
        """By thread, the position of the last load or save through this persister."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": OrderedDict()}

    def copy(self) -> Self:
        """Another persister on the same archive. Burr makes one for each sub-application."""
        return type(self)(self.archive, serde_kwargs=self.serde_kwargs)

    def set_serde_kwargs(self, serde_kwargs: dict[str, Any]) -> None:
        """Replace the keyword arguments that go to Burr's serializer."""
        self.serde_kwargs = serde_kwargs

    def _guard(self, builder: Builder) -> None:
        """Give the application that is being built a guard, whose writer starts from now."""
        if builder is None:
            return
        guard = Guard.for_builder(builder, self)
        guard.has_saver = True
        if isinstance(_private.resumes_from(builder), _Persister):
            return  # The application's own load will start the writer.
        partition_key, app_id = _private.ids_of(builder)
        thread = _thread(archive := partition(self.archive, partition_key), app_id)
        given = _private.state_of(builder)
        # The program loaded the state, and passed it to the builder.
        if (source := Guard.of(given)) and thread in source.positions:
            guard.positions[thread] = copy.deepcopy(source.positions[thread])
        else:
            self._read(archive, app_id, None, guard)

    def _read(
        self, archive: Archive, app_id: str, sequence_id: int | None, guard: Guard
    ) -> Checkpoint | None:
        """Read a step, and give the guard a `Writer` that starts from the thread as it is now."""
        thread, position, saved = _thread(archive, app_id), Position(), None
        with suppress(NotFoundError, InvalidNameError):  # Nothing is saved under an id like "".
            saved = archive.checkpoints.get(app_id, sequence_id, writer=position.writer)
            position.sequence_id = int(saved.id) if _is_step(saved) else None
        guard.positions[thread] = position
        self._remember(thread, position)
        return saved

    def _remember(self, thread: Hashable, position: Position) -> None:
        self._last[thread] = position
        self._last.move_to_end(thread)
        if len(self._last) > _APPS_REMEMBERED:
            self._last.popitem(last=False)

    def _guard_of(self, state: State[Any], thread: Hashable, sequence_id: int) -> Guard:
        """The guard whose writer a save goes through. Usually the state is labelled with it.

        A state that a wrapping persister has made anew belongs to the application that is saving.
        Any other state without a label follows this persister's last load or save.
        """
        if guard := Guard.of(state):
            return guard
        if (guard := Guard.of_step(self, sequence_id)) and thread in guard.positions:
            return guard
        guard = Guard()
        if (last := self._last.get(thread)) and not last.is_undone_by(sequence_id):
            guard.positions[thread] = copy.deepcopy(last)
        return guard

    def _saving(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        action_name: str,
        state: State[Any],
        status: str,
    ) -> Callable[[], None]:
        """Note what is to be saved, and return the blocking call that saves it."""
        archive, sequence_id = partition(self.archive, partition_key), _whole(sequence_id)
        guard = self._guard_of(state, thread := _thread(archive, app_id), sequence_id)
        real, status = guard.corrected(state, status)
        if real is None:
            return lambda: None
        position = guard.positions.setdefault(thread, Position())
        after_save = guard.take_after_save()

        def store(data: Any) -> None:
            archive.checkpoints.save(
                app_id,
                sequence_id,
                data,
                parent=_parent(sequence_id, position),
                metadata=codec.lenient({"position": action_name, "status": status}),
                writer=position.writer,
                check_parent=False,
                framework=_FRAMEWORK,
            )

        def save() -> None:
            try:
                data = real.serialize(**self.serde_kwargs)
                try:
                    store(data)
                except InvalidValueError:  # Refused before any request.
                    store(codec.Simplifier(only=_REBUILT).walk(data))
            except Exception as error:
                for work in after_save:
                    work(error)
                raise
            position.sequence_id = sequence_id
            self._remember(thread, position)
            for work in after_save:
                work(None)

        return save

    def _load(
        self, partition_key: str | None, app_id: str | None, sequence_id: int | None, by: Builder
    ) -> PersistedStateData | None:
        if app_id is None:
            return self._load_last(partition_key)
        guard = Guard.for_builder(by, self) if by else Guard()
        sequence_id = None if sequence_id is None else _whole(sequence_id)
        saved = self._read(partition(self.archive, partition_key), app_id, sequence_id, guard)
        if saved is None:
            return None
        if not _is_step(saved):
            raise InvalidValueError(f"The checkpoint thread {app_id!r} is not a Burr application.")
        state: State[Any] = State.deserialize(saved.state, **self.serde_kwargs)
        guard.label(state)
        return PersistedStateData(
            partition_key="" if partition_key is None else partition_key,
            app_id=saved.thread_id,
            sequence_id=int(saved.id),
            position=saved.metadata["position"],
            state=state,
            created_at=saved.created_at.isoformat(),
            status=saved.metadata["status"],
        )

    def _load_last(self, partition_key: str | None) -> PersistedStateData | None:
        """The last step of the application that saved last, among those that can be read."""
        for app_id in self._app_ids(partition_key):
            try:
                if loaded := self._load(partition_key, app_id, None, None):
                    return loaded
            except CorruptError as damage:
                log_damage(damage)
        return None

    def _app_ids(self, partition_key: str | None) -> Iterator[str]:
        threads = partition(self.archive, partition_key).checkpoints.iter(on_damage=log_damage)
        return (thread.id for thread in threads if thread.framework == _FRAMEWORK)


class BurrPersister(_Persister, BaseStatePersister):
    """Saves an application's state after each step, and loads it to resume.

    Give it to `with_state_persister` and `initialize_from`. Any number of applications and threads
    may share one. It takes an archive or a URL, and `serde_kwargs` for Burr's serializer.

    >>> persister = BurrPersister("memory://burr-persister")
    >>> persister.save(None, "till", 0, "add", State({"total": 2}), "completed")
    >>> persister.load(None, "till")["state"]["total"]
    2
    """

    def is_initialized(self) -> bool:
        """Always true. A builder that asks this has its application guarded from then on."""
        self._guard(_private.calling_builder())
        return True

    def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: str,
        **kwargs: Any,
    ) -> None:
        """Store a step as the application's latest.

        Raises `StaleError` if someone else has saved under this id since the state's application
        was built, or the state was loaded. For a state that comes from neither, this persister's
        last load or save of the id counts.
        """
        self._saving(partition_key, app_id, sequence_id, position, state, status)()

    def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """Return the step with that sequence id, or the last saved, or None if there is none.

        An `app_id` of None stands for the last step of whichever application saved last.
        """
        return self._load(partition_key, app_id, sequence_id, _loading())

    def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """Return the ids of the partition's applications, the most recently saved first.

        One that is damaged is logged and left out.
        """
        return list(self._app_ids(partition_key))


class AsyncBurrPersister(_Persister, AsyncBaseStatePersister):
    """`BurrPersister` for applications that are built with `abuild`."""

    async def is_initialized(self) -> bool:
        """See `BurrPersister.is_initialized`."""
        await aio.call(self._guard, _private.calling_builder())
        return True

    async def save(
        self,
        partition_key: str | None,
        app_id: str,
        sequence_id: int,
        position: str,
        state: State[Any],
        status: str,
        **kwargs: Any,
    ) -> None:
        """See `BurrPersister.save`."""
        await aio.call(self._saving(partition_key, app_id, sequence_id, position, state, status))

    async def load(
        self,
        partition_key: str | None,
        app_id: str | None,
        sequence_id: int | None = None,
        **kwargs: Any,
    ) -> PersistedStateData | None:
        """See `BurrPersister.load`."""
        return await aio.call(self._load, partition_key, app_id, sequence_id, _loading())

    async def list_app_ids(self, partition_key: str | None, **kwargs: Any) -> list[str]:
        """See `BurrPersister.list_app_ids`."""
        return await aio.call(lambda: list(self._app_ids(partition_key)))


def _loading() -> Builder:
    """Begin a load, on the caller's own thread or task. Returns the builder that asks, if any."""
    Guard.forget_step()
    return _private.calling_builder()


def _is_step(saved: Checkpoint) -> bool:
    is_numbered = saved.id.removeprefix("-").isdecimal()
    return is_numbered and {"position", "status"} <= saved.metadata.keys()


def _whole(sequence_id: Any) -> int:
    """The sequence id as an int. Like a database, this also reads "2", as it comes from a URL."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(sequence_id, str) or int(sequence_id) == sequence_id:
            return int(sequence_id)
    raise InvalidValueError(f"A sequence id must be a whole number, not {sequence_id!r:.40}.")


def _thread(archive: Archive, app_id: str) -> Hashable:
    return identity(archive), str(app_id)


def _parent(sequence_id: int, position: Position) -> int | None:
    """The step that this one follows. Burr skips a sequence id when it refuses a step's inputs."""
    if position.sequence_id is None or not sequence_id:
        return None
    return min(position.sequence_id, sequence_id - 1)
