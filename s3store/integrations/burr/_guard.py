"""Telling which application a saved state comes from, so that its save goes through its `Writer`.

Each application gets a `Guard` as its first hook. The guard labels the application's states with
itself, and a persister finds it there. The label is on the state's typing system, which Burr hands
on to every derived state and never shows or serializes.
"""

import copy
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from burr.core import ApplicationBuilder, State
from burr.lifecycle import PostApplicationCreateHook, PostRunStepHook

from s3store import Writer
from s3store.integrations.burr import _private

_LABEL = "_s3store_guard"
_last_stepped: "ContextVar[weakref.ref[Guard] | None]" = ContextVar("last_stepped", default=None)
"""The guard of the application that last took a step in this thread or task."""

AfterSave = Callable[[BaseException | None], None]
"""Work that is run once a step's save has ended, and is given the save's error."""


@dataclass
class Position:
    """Where an application stands in one checkpoint thread."""

    writer: Writer = field(default_factory=Writer)
    sequence_id: int | None = None
    """The step that it last loaded or saved."""

    def is_undone_by(self, sequence_id: int) -> bool:
        """Whether this step is no later than the last one saved, which means starting over."""
        return self.writer.has_written and sequence_id <= (self.sequence_id or 0)


class Guard(PostApplicationCreateHook, PostRunStepHook):
    """What the persisters know of one application, or of one state that a program has loaded."""

    def __init__(self) -> None:
        self.positions: dict[Hashable, Position] = {}
        """By thread, since an application may load from one archive and save to another."""
        self.persister_ids: set[int] = set()
        """The `id` of each persister that has met the application's builder."""
        self.is_built = False
        self.has_saver = False
        """Whether the application saves its steps through one of our persisters."""
        self.after_save: list[AfterSave] = []
        """The recorder's work on the last step."""
        self._reported: State[Any] | None = None
        """The state that Burr last gave to hooks."""
        self._step: int | None = None
        """The sequence id of that step."""
        self._correction: tuple[State[Any] | None, str] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"after_save": [], "_reported": None, "_correction": None}

    @classmethod
    def for_builder(cls, builder: ApplicationBuilder[Any], persister: object) -> Self:
        """The guard of the application that is being built, which is added if it has none yet."""
        hooks = _private.hooks_of(builder)
        if not (hooks and isinstance(guard := hooks[0], cls) and not guard.is_built):
            hooks[:] = [guard := cls(), *(hook for hook in hooks if not isinstance(hook, cls))]
        guard.persister_ids.add(id(persister))
        return guard

    @staticmethod
    def of(state: State[Any]) -> "Guard | None":
        """The guard that labelled this state, or a state from which it is derived."""
        return getattr(state.typing_system, _LABEL, None)

    @staticmethod
    def of_step(persister: object, sequence_id: int) -> "Guard | None":
        """The guard of the caller's application, if it has this persister and took this step."""
        last_stepped = _last_stepped.get()
        guard = last_stepped() if last_stepped else None
        is_due = guard and guard._step == sequence_id and id(persister) in guard.persister_ids
        return guard if is_due else None

    @staticmethod
    def forget_step() -> None:
        """Forget the caller's last step, since its next save will follow from a load instead."""
        _last_stepped.set(None)

    def label(self, state: State[Any]) -> None:
        """Make this the guard of the state, and of every state that is derived from it."""
        if Guard.of(state) is not self:
            typing_system = copy.copy(state.typing_system)  # Applications may share the original.
            vars(typing_system)[_LABEL] = self
            _private.set_typing_system(state, typing_system)

    def post_application_create(self, *, state: State[Any], **_: Any) -> None:
        """Label the first state."""
        self.is_built = True
        self.label(state)

    def post_run_step(
        self,
        *,
        state: State[Any],
        sequence_id: int,
        result: Any,
        exception: BaseException | None,
        **_: Any,
    ) -> None:
        """Label the state that is about to be saved, and note if Burr misreports the step."""
        self.label(state)  # The program may have given the application a state of its own making.
        is_repeat, self._reported = self._reported is state, state
        self._step, self._correction = sequence_id, None
        _last_stepped.set(weakref.ref(self))
        if is_repeat:
            # If a hook raises, `stream_result` reports the finished step again, as failed.
            self._correction = None, ""
        elif result is None and exception is None and (app := _private.calling_application()):
            # Burr reports success, with the state from before the action, if the action was
            # cancelled or interrupted, and also if it was a sync action under `astep`.
            self._correction = app.state, "failed" if app.state is state else "completed"

    def corrected(self, state: State[Any], status: str) -> tuple[State[Any] | None, str]:
        """The state and the status to save in place of these. The state is None for no save."""
        if self._correction is None or state is not self._reported:
            return state, status
        correction, self._correction = self._correction, None
        return correction

    def take_after_save(self) -> list[AfterSave]:
        """Hand over the work that waits for a save, so that only one caller runs it."""
        waiting, self.after_save = self.after_save, []
        return waiting
