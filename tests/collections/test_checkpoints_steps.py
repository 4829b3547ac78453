from contextlib import nullcontext

import pytest

import s3store


@pytest.fixture
def archive():
    with s3store.open("memory://") as opened:
        yield opened


def test_a_step_has_its_own_parent_however_far_back(archive):
    checkpoints = archive.checkpoints
    for n in range(30):
        checkpoints.save("t", n, {"n": n}, parent=n - 1 if n else None)
    checkpoints.save("t", "fork", {"n": -1}, parent=2)
    first = checkpoints.steps("t", limit=2)
    assert [(s.state["n"], s.previous.state["n"]) for s in first] == [(-1, 2), (29, 28)]
    rest = checkpoints.steps("t", cursor=first.cursor)
    assert [step.id for step in rest] == [*map(str, range(28, -1, -1))]
    assert rest.items[-1].previous is None and checkpoints.step("t").previous.id == "2"
    assert checkpoints.tasks("t") == [] and checkpoints.decoded("t", 3)["state"] == {"n": 3}
    for read in checkpoints.steps, checkpoints.step, checkpoints.tasks, checkpoints.parents:
        with pytest.raises(s3store.NotFoundError):
            read("absent")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("by_id", [False, True])
def test_tasks_follow_an_interrupt_an_error_and_a_retry(archive, durability, by_id):
    types = pytest.importorskip("langgraph.types")
    from tests.ui.graphs import T, chain

    faults = [ValueError("No stock")]

    def buy(_):
        answer = types.interrupt("Pay?")
        if faults:
            raise faults.pop()
        return {"note": answer}

    def tasks():
        return [(t.node, t.status, t.questions, t.error) for t in archive.checkpoints.tasks("t")]

    app = chain(archive, buy=buy)
    [asked] = app.invoke({"messages": []}, T, durability=durability)["__interrupt__"]
    assert tasks() == [("buy", "paused", ["Pay?"], None)]
    answer = types.Command(resume={asked.id: "yes"} if by_id else "yes")
    with pytest.raises(ValueError):
        app.invoke(answer, T, durability=durability)
    assert tasks() == [("buy", "failed", ["Pay?"], "ValueError('No stock')")]
    app.invoke(answer, T, durability=durability)
    assert tasks() == [] and archive.checkpoints.step("t").nodes == ["buy"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_task_is_paused_or_failed_by_whichever_came_last(archive, durability):
    types = pytest.importorskip("langgraph.types")
    from tests.ui.graphs import T, chain

    broken = set()

    def buy(_):
        for question in "Pay?", "Ship?":
            if question in broken:
                raise ValueError("No stock")
            types.interrupt(question)

    def after(given, *faults):
        broken.clear()
        broken.update(faults)
        with pytest.raises(ValueError) if faults else nullcontext():
            app.invoke(given, T, durability=durability)
        [task] = archive.checkpoints.tasks("t")
        return task.status, task.questions

    def yes():
        return types.Command(resume={app.get_state(T).interrupts[0].id: "yes"})

    app = chain(archive, buy=buy)
    assert after({"messages": []}, "Pay?") == ("failed", [])
    assert after(None) == ("paused", ["Pay?"])
    assert after(yes(), "Ship?") == ("failed", ["Pay?"])
    assert after(None) == ("paused", ["Ship?"])
    assert after(yes(), "Pay?") == ("failed", ["Ship?"])


def test_an_entrypoint_of_the_functional_api_is_named(archive):
    func = pytest.importorskip("langgraph.func")
    from langgraph.types import Command, interrupt

    from s3store.integrations.langgraph import LangGraphSaver
    from tests.ui.graphs import T

    @func.entrypoint(checkpointer=LangGraphSaver(archive))
    def order(_):
        return interrupt("Pay?")

    order.invoke(1, T)
    assert [(t.node, t.status) for t in archive.checkpoints.tasks("t")] == [("order", "paused")]
    order.invoke(Command(resume="yes"), T)
    assert archive.checkpoints.tasks("t") == []
