"""A small application that takes notes."""

from burr.core import ApplicationBuilder, State, action, default, expr
from burr.core.action import streaming_action

from s3store.integrations.burr import (
    ActionRecorder,
    BurrPersister,
)


@action(reads=["notes"], writes=["notes"])
def note(state: State, text: str = "x") -> tuple[dict, State]:
    if text == "fail":
        raise ValueError("no such text")
    return {"count": len(state["notes"]) + 1}, state.append(notes=text)


@action(reads=["notes"], writes=["notes"])
async def async_note(state: State, text: str = "x") -> tuple[dict, State]:
    return {}, state.append(notes=text)


@action(reads=[], writes=[])
def done(state: State, __context) -> State:
    return state


@streaming_action(reads=[], writes=["notes"])
def stream(state: State):
    for n in range(50):
        yield {"n": n}, None
    yield {"n": "all"}, state.append(notes="streamed")


def builder(persister, app_id="app", *, step=note, last=10_000, saver=None, at=None, **fork):
    return (
        ApplicationBuilder()
        .with_actions(note=step, done=done)
        .with_transitions(
            ("note", "done", expr(f"len(notes) >= {last}")), ("note", "note", default)
        )
        .with_identifiers(app_id=app_id, sequence_id=at)
        .initialize_from(persister, True, {"notes": []}, "note", **fork)
        .with_state_persister(saver or persister)
    )


def build(*args, **kwargs):
    return builder(*args, **kwargs).build()


def take(app, texts):
    for text in texts:
        app.step({"text": text})
    return "".join(app.state["notes"])


def stored(archive, app_id="app", sequence_id=None, partition_key=None):
    return "".join(
        BurrPersister(archive).load(partition_key, app_id, sequence_id)["state"]["notes"]
    )


def recorded(archive, **kwargs):
    return builder(BurrPersister(archive), **kwargs).with_hooks(ActionRecorder(archive)).build()
