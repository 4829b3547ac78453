"""Everything that this integration relies on and Burr does not promise.

Burr tells a persister or a hook only an application's id, which two workers share. The objects that
tell them apart are on the call stack. `check` confirms that they still are, at import.
"""

import inspect
from typing import Any, TypeVar

from burr.core import Application, ApplicationBuilder, State, action
from burr.core.persistence import DevNullPersister
from burr.core.typing import DictBasedTypingSystem, TypingSystem
from burr.lifecycle import LifecycleAdapter, PreRunStepHook

from s3store.extras import private_name

T = TypeVar("T")

_HookSet: type[object] = private_name("apache-burr", "burr.lifecycle.internal:LifecycleAdapterSet")


def calling_builder() -> ApplicationBuilder[Any] | None:
    """The builder that is calling a persister's `is_initialized` or `load`, if any."""
    if isinstance(caller := _caller(ApplicationBuilder, Application), ApplicationBuilder):
        return caller
    return None  # Also when a hook of the application that is being built loads something.


def calling_application() -> Application[Any] | None:
    """The application that is calling a hook, if any. It does not call `post_stream_item`."""
    return _caller(Application)


def calling_hook_set() -> object | None:
    """The object that is calling a hook, if any. Each application has one of its own."""
    return _caller(_HookSet)


def hooks_of(builder: ApplicationBuilder[Any]) -> list[LifecycleAdapter]:
    """The builder's own list of hooks, in the order in which its application will call them."""
    hooks: list[LifecycleAdapter] = builder.lifecycle_adapters
    return hooks


def ids_of(builder: ApplicationBuilder[Any]) -> tuple[str | None, str]:
    """The partition key and the id under which the builder's application will save."""
    return builder.partition_key, builder.app_id


def state_of(builder: ApplicationBuilder[Any]) -> State[Any]:
    """The state that was given to `with_state`, or an empty one."""
    return State() if builder.state is None else builder.state


def resumes_from(builder: ApplicationBuilder[Any]) -> object | None:
    """The loader from which the application will read its own last step. A fork has none."""
    return builder.state_initializer if builder.fork_from_app_id is None else None


def set_typing_system(state: State[Any], typing_system: TypingSystem[Any]) -> None:
    """Change a state's typing system in place. Every state that is derived from it inherits it."""
    state._typing_system = typing_system


def _caller(*kinds: type[T]) -> T | None:
    """The nearest object of these classes that has a method of Burr's on the stack."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # Reading a frame's locals keeps them alive, so the program's own frames are left alone.
        is_burr = frame.f_globals.get("__name__", "").startswith("burr.")
        if is_burr and isinstance(found := frame.f_locals.get("self"), kinds):
            return found
    return None


def check() -> None:
    """Run an application for one step. Raise `ImportError` unless all of the above holds."""
    holds: list[bool] = []

    class Probe(DevNullPersister, PreRunStepHook):
        def is_initialized(self) -> bool:
            hooks_of(builder).append(self)
            state_of(builder)
            holds.append(calling_builder() is builder and ids_of(builder) == ("p", "a"))
            return True

        def load(self, *_: Any, **__: Any) -> None:
            holds.append(calling_builder() is builder and resumes_from(builder) is self)

        def pre_run_step(self, *, state: State[Any], **_: Any) -> None:
            holds.append(calling_application() is app and calling_hook_set() is not None)
            set_typing_system(state, typing_system)

    probe, typing_system = Probe(), DictBasedTypingSystem()
    builder: ApplicationBuilder[Any] = ApplicationBuilder()  # type: ignore[no-untyped-call]
    builder.with_actions(only=action(reads=[], writes=[])(lambda state: state))
    builder.with_transitions(("only", "only")).with_identifiers(app_id="a", partition_key="p")
    try:
        app = builder.initialize_from(probe, True, {}, "only").with_state_persister(probe).build()
        app.step()
        holds.append(app.state.typing_system is typing_system)
    except AttributeError as error:
        raise ImportError(f"{_UNSUPPORTED} ({error})") from error
    if holds != [True] * 4:
        raise ImportError(_UNSUPPORTED)


_UNSUPPORTED = (
    "s3store cannot tell applications apart in this version of Burr, so it could not stop one "
    "from overwriting another's steps. Upgrade s3store, or install apache-burr 0.43."
)
