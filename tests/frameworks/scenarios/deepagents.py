"""Deep agents write files of their own, and edit one that they share, beside snapshots."""

import random
import tempfile
from pathlib import Path

from s3store.integrations.deepagents import DeepAgentsBackend
from tests.frameworks.ledger import ACKNOWLEDGED, UNKNOWN
from tests.frameworks.network import FAULTS
from tests.support.deep_agents import deep_agent
from tests.support.folders import stored_files

QUICK_SEEDS = 8
EXERCISES = (*FAULTS, ACKNOWLEDGED, UNKNOWN, "write", "edit", "snapshot", "prune")


def content(name):
    """Some are small enough to lie in the head, and others need a pack of their own."""
    rng = random.Random(name)
    return rng.randbytes(rng.choice([10, 40_000])).hex()


def scenario(world):
    start = world.archive().workspaces.open("s")
    start.write("shared", "END")
    pruning, writers = world.rng.random() < 0.5, []

    def work(worker):
        def agent(turn):
            writers.append(turn)
            if worker.rng.random() < 0.5:
                world.count("write")
                step = (
                    "write_file",
                    {"file_path": f"/own/{turn.name}", "content": content(turn.name)},
                )
            else:
                world.count("edit")
                change = {"old_string": "END", "new_string": f"{turn.name} END"}
                step = "edit_file", {"file_path": "/shared", **change}
            return deep_agent(DeepAgentsBackend(worker.archive, "s"), [step])

        def check(state):
            assert state["messages"][-2].status == "success", state["messages"][-2].text

        def run(turn):
            check(agent(turn).invoke({"messages": "Go."}))

        async def arun(turn):
            check(await agent(turn).ainvoke({"messages": "Go."}))

        def snapshot(turn):
            world.count("snapshot")
            writers.append(turn)
            files = worker.archive.workspaces.open("s")
            with tempfile.TemporaryDirectory() as folder:
                base = files.restore(folder).snapshot.id
                Path(folder, "own").mkdir(exist_ok=True)
                Path(folder, "own", turn.name).write_text(content(turn.name))
                files.snapshot(folder, base=base)

        def prune(turn):
            world.count("prune")
            worker.archive.workspaces.open("s").prune(keep=2)

        for _ in range(3):
            worker.turn(worker.rng.choice([run, arun, arun, snapshot, *[prune] * pruning]))

    world.run(work)
    archive = world.archive()
    found = stored_files(archive.workspaces.open("s"))
    edits = found.pop("shared").decode().split()[:-1]
    own = {path.removeprefix("own/"): data.decode() for path, data in found.items()}
    assert own == {name: content(name) for name in own}
    world.check([*edits, *own], writers)
    assert archive.check().failures == []
