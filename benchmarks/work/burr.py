"""A Burr application whose state grows by 1 KB at each step."""

from burr.core import ApplicationBuilder, State, action, default
from burr.core.persistence import BaseStatePersister

from benchmarks.work.documents import Documents
from tests.support.prose import prose


@action(reads=["notes"], writes=["notes"])
def note(state: State) -> State:
    return state.append(notes=prose(len(state["notes"])))


class DocumentPersister(BaseStatePersister):
    def __init__(self, bench):
        self._documents = Documents(bench)

    def save(self, partition_key, app_id, sequence_id, position, state, status, **kwargs):
        where = {"sequence_id": sequence_id, "position": position, "status": status}
        self._documents.add(app_id, where | {"state": state.serialize()})

    def load(self, partition_key, app_id, sequence_id=None, **kwargs):
        saved = self._documents.last(app_id)
        return saved | {"state": State.deserialize(saved["state"])}

    def list_app_ids(self, partition_key, **kwargs):
        raise NotImplementedError


def ours(bench, held, steps, *hooks):
    from s3store.integrations.burr import BurrPersister

    _run(bench, held, steps, lambda: BurrPersister(bench.archive()), hooks)


def recorded(bench, held, steps):
    from s3store.integrations.burr import ActionRecorder

    ours(bench, held, steps, ActionRecorder(bench.archive()))


def peer(bench, held, steps):
    _run(bench, held, steps, lambda: DocumentPersister(bench), ())


def _run(bench, held, steps, connect, hooks):
    held, steps = bench.size(held), bench.size(steps)
    app = (
        ApplicationBuilder()
        .with_actions(note)
        .with_transitions(("note", "note", default))
        .with_entrypoint("note")
        .with_state(notes=[prose(n) for n in range(held)])
        .with_identifiers(app_id="app")
        .with_state_persister(connect())
        .with_hooks(*hooks)
        .build()
    )
    with bench.timed("run") as sample:
        for _ in range(steps):
            app.step()
        sample.note = f"{steps} steps"
    persister = connect()
    for _ in range(3):
        with bench.timed("load"):
            saved = persister.load(None, "app")
        assert saved["state"]["notes"] == [prose(n) for n in range(held + steps)]
