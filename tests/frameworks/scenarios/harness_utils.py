"""Workers share a conversation and a project's memory, each with the stock manager or ours."""

from collections import defaultdict

import pytest
from harnessutils import ConversationManager, Message, TextPart, ToolPart, Usage
from harnessutils.models.parts import ToolState

from s3store.integrations.harness_utils import HarnessStorage, conversation_manager
from tests.frameworks.ledger import ACKNOWLEDGED, REFUSED, UNKNOWN
from tests.frameworks.network import FAULTS
from tests.support.tokens import count_words

QUICK_SEEDS = 25
EXERCISES = (*(set(FAULTS) - {"cancel"}), ACKNOWLEDGED, REFUSED, UNKNOWN, "stock", "ours")


def stock(archive):
    return ConversationManager(HarnessStorage(archive))


def scenario(world):
    with pytest.MonkeyPatch.context() as patch:
        count_words(patch)
        race(world)


def race(world):
    conversation_manager(world.archive()).create_conversation("c", "p")
    turns, numbers, atomic = defaultdict(list), {}, set()

    def acknowledged(kind):
        return {turn.name for turn in turns[kind] if turn.outcome == ACKNOWLEDGED}

    def work(worker):
        make = worker.rng.choice([stock, conversation_manager])
        world.count("stock" if make is stock else "ours")
        keep = worker.rng.choice([worker.own, worker.shared])

        def add(manager, turn):
            if make is not stock:
                atomic.add(turn.name)
            tool = ToolPart(
                tool="read", call_id=turn.name, state=ToolState("completed", output="x")
            )
            parts, tokens = [TextPart(text=turn.name), tool], Usage(input=numbers[turn])
            message = Message(turn.name, "user", parts, tokens=tokens, metadata={"timestamp": 1})
            manager.add_message("c", message)

        def read(manager, turn):
            promised = acknowledged("add")
            # The stock manager answers from a cache of its own, whatever its backend.
            reader = stock(worker.archive) if make is stock else manager
            whole = {message.id for message in reader.get_messages("c") if len(message.parts) == 2}
            assert promised <= whole, f"{turn.name} does not see {promised - whole}."

        def remember(manager, turn):
            manager.set_memory("p", turn.name, numbers[turn])

        def overwrite(manager, turn):
            manager.set_memory("p", "latest", {turn.name: [numbers[turn]]})

        def measure(manager, turn):
            manager.track_quality_metric("c", "staleness_score", numbers[turn])

        def clean(manager, turn):
            manager.cleanup_stale_data("c", max_age_hours=0, execute=True)

        def take(turn):
            job = worker.rng.choice([add, add, add, read, remember, overwrite, measure, clean])
            numbers[turn] = 1 + world.turns.index(turn)
            turns[job.__name__].append(turn)
            world.log(f"{job.__name__} with {make.__name__}")
            job(keep(lambda: make(worker.archive), make), turn)

        for _ in range(3):
            worker.turn(take)

    world.run(work)
    manager = stock(world.archive())
    names = {number: turn.name for turn, number in numbers.items()}

    messages = manager.get_messages("c")
    world.check([message.id for message in messages], turns["add"])
    metadata = manager.storage.load_conversation("c")["metadata"]
    counted = [names[number] for number in metadata.get("velocity", {}).get("turn_deltas", [])]
    world.check(counted, turns["add"])
    for message in messages:
        if message.id in atomic | acknowledged("add"):
            text, tool = message.parts
            assert text.text == tool.call_id == message.id and message.id in counted

    memory = manager.list_memory("p")
    world.check(memory, turns["remember"])
    latest = memory.get("latest", {})
    assert len(latest) == 1 or not (latest or acknowledged("overwrite")), f"Nobody set {latest}."
    world.check(latest, [turn for turn in turns["overwrite"] if turn.outcome != ACKNOWLEDGED])

    trend = manager.get_quality_trend("c", "staleness_score")
    world.check([names[number] for _, number in trend], turns["measure"])
