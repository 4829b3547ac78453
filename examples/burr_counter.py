"""A Burr application that stops half way, and is finished by a second process."""

import os
import subprocess
import sys
import tempfile

from burr.core import ApplicationBuilder, State, action, default, expr

import s3store
from s3store.integrations.burr import ActionRecorder, BurrPersister


@action(reads=["count"], writes=["count"])
def count(state: State) -> tuple[dict, State]:
    result = {"count": state["count"] + 1}
    return result, state.update(**result)


@action(reads=["count"], writes=[])
def report(state: State) -> tuple[dict, State]:
    return {"text": f"Counted to {state['count']}."}, state


def build(archive):
    persister = BurrPersister(archive)
    return (
        ApplicationBuilder()
        .with_actions(count, report)
        .with_transitions(("count", "count", expr("count < 4")), ("count", "report", default))
        .with_identifiers(app_id="counter")
        .initialize_from(
            persister,
            resume_at_next_action=True,
            default_state={"count": 0},
            default_entrypoint="count",
        )
        .with_state_persister(persister)
        .with_hooks(ActionRecorder(archive))
        .build()
    )


def start(url):
    app = build(s3store.open(url))
    app.step()
    app.step()
    print("Stopping at", app.state["count"], flush=True)
    subprocess.run([sys.executable, __file__, url], check=True)


def resume(url):
    archive = s3store.open(url)
    build(archive).run(halt_after=["report"])
    for call in archive.runs.tool_calls("counter"):
        print(call.step, call.tool_name, call.output)
    print("The run is", archive.runs.get("counter").state)


if __name__ == "__main__":
    if sys.argv[1:]:
        resume(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            start(os.environ.get("S3STORE_URL", folder))
