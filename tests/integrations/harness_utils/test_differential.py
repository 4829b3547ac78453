"""Random calls on an archive and on harness-utils' `FilesystemStorage` give the same answers.

The calls avoid what the reference gets wrong, and the last test shows our answers to that.
"""

import copy
import random

import pytest

pytest.importorskip("harnessutils")

from harnessutils import ConversationManager, HarnessConfig, Message, TextPart, ToolPart, Usage
from harnessutils.config import StorageConfig
from harnessutils.models.parts import ReasoningPart, TimeInfo, ToolState
from harnessutils.storage.filesystem import FilesystemStorage

from s3store.integrations.harness_utils import HarnessStorage, conversation_manager
from tests.support.tokens import count_words

TEXTS = ["", "plain", "é\x00\n", "x " * 3000]
VALUES = [
    *(*TEXTS, "\ud83d", None, True, 0, 1, -0.0, 2**70, float("nan"), float("inf")),
    *([], {}, [1, 1, True], ["$bytes", "x"], {"$": {"": [None]}}),
]
CHATS, PROJECTS = ["c", "C", "ü 1"], ["p", "P"]


def answer(target, name, *arguments):
    """As text, because `1 == True` and `nan != nan`."""
    try:
        return repr(in_order(getattr(target, name)(*copy.deepcopy(arguments))))
    except FileNotFoundError:
        return "absent"
    except AttributeError as error:  # On any backend, `get_context_quality` fails after a pruning.
        assert name == "get_context_quality"
        return repr(error)


def in_order(value):
    """The top-level keys of a document have no order."""
    return sorted(value.items()) if isinstance(value, dict) else value


def document(rng):
    keys = rng.sample(["id", "updated", "metadata", "parts", "$", "", "a/b"], rng.randrange(4))
    return {key: rng.choice(VALUES) for key in keys}


def storage_call(rng):
    chat, n = rng.choice(CHATS), rng.randrange(4)
    message, part = f"{chat}-{n}", rng.choice(["0000", "0001", "10", "z"])
    project, output = rng.choice(PROJECTS), rng.choice(["o", "output_é"])
    # Each message has times of its own, since the reference breaks a tie by id.
    time = rng.choice([n + 1, 9.5 - n, -1 - n, 0])
    metadata = rng.choice([{"timestamp": time}, {"timestamp": time}, {}, None, "text"])
    return rng.choice(
        [
            ("save_conversation", chat, document(rng)),
            ("load_conversation", chat),
            ("save_message", chat, message, document(rng) | {"metadata": metadata}),
            ("save_message", chat, message, {}),
            ("load_message", chat, message),
            ("list_messages", chat),
            ("save_part", message, part, document(rng)),
            ("load_part", message, part),
            ("list_parts", message),
            ("save_project_memory", project, document(rng)),
            ("load_project_memory", project),
            ("delete_project_memory", project),
            ("save_truncated_output", output, rng.choice(TEXTS)),
            ("load_truncated_output", output),
            ("cleanup_old_outputs", rng.choice([30, 30, 30, 1.5, 0])),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_backend(memory, tmp_path, seed):
    rng, reference = random.Random(seed), FilesystemStorage(StorageConfig(base_path=tmp_path))
    storage = HarnessStorage(memory)
    for step in range(400):
        if rng.random() < 0.03:
            storage = HarnessStorage(memory)  # As after a restart.
        call = storage_call(rng)
        assert answer(storage, *call) == answer(reference, *call), (step, call)


def random_message(rng, id):
    def part(n):
        text, metadata = rng.choice(TEXTS), document(rng)
        state = ToolState(
            rng.choice(["completed", "completed", "error", "pending"]),
            input=document(rng),
            output=text,
            error=rng.choice([None, "failed"]),
        )
        return rng.choice(
            [
                TextPart(text=text, metadata=metadata, ignored=rng.random() < 0.2),
                ReasoningPart(text=text, time=TimeInfo(start=0)),
                ToolPart(tool="read", call_id=f"{id}-{n}", state=state),
                ToolPart(tool="grep", call_id=f"{id}-{n}", state=state),
            ]
        )

    return Message(
        id,
        rng.choice(["user", "assistant", "assistant"]),
        [part(n) for n in range(rng.choice([0, 1, 2, 12]))],
        tokens=rng.choice([None, Usage(), Usage(input=7, output=2)]),
        metadata=rng.choice([{}, {"timestamp": rng.random()}]),
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ours", [False, True], ids=["stock", "ours"])
def test_a_manager(memory, tmp_path, monkeypatch, ours, seed):
    count_words(monkeypatch)
    rng, config, storage = random.Random(seed), HarnessConfig(), HarnessStorage(memory)
    config.pruning.prune_protect = config.pruning.prune_minimum = 10
    files = FilesystemStorage(StorageConfig(base_path=tmp_path))
    lasting = conversation_manager(memory, config=config)
    for step in range(100):
        monkeypatch.setattr("time.time", lambda now=2e9 + 600 * step: now)
        chat, project, key = rng.choice(CHATS[:2]), rng.choice(PROJECTS), rng.choice(["k", "", "$"])
        calls = [
            ("create_conversation", CHATS[step % 2], project[0].lower()),
            *[("add_message", chat, random_message(rng, f"m{step}"))] * 5,
            ("get_messages", chat),
            ("query_messages", chat, 2, 1, "desc"),
            ("to_model_format", chat),
            ("prune_before_turn", chat),
            ("cleanup_stale_data", chat, 2, rng.random() < 0.5, rng.random() < 0.7),
            ("predict_overflow", chat, Usage(input=150_000)),
            ("track_quality_metric", chat, "staleness_score", rng.random()),
            ("get_quality_trend", chat, "staleness_score"),
            ("get_context_quality", chat),
            ("set_memory", project, key, rng.choice(VALUES)),
            ("delete_memory", project, key),
            ("list_memory", project),
        ]
        call = calls[0] if step < 2 else rng.choice(calls)
        # A stock manager is made afresh, or it would answer from its cache and not from storage.
        manager = lasting if ours else ConversationManager(storage, config)
        expected = answer(ConversationManager(files, config), *call)
        assert answer(manager, *call) == expected, (step, call[:2])


def test_what_the_reference_loses_or_crashes_on(memory):
    storage = HarnessStorage(memory)
    for project in (None, "first", "a/../second"):
        storage.save_conversation("c", data := {"project_id": project, "as given": {1: (2,)}})
        assert storage.load_conversation("c") == data
    storage.save_truncated_output("mcp/read", "\r\n\ud83d")
    assert storage.load_truncated_output("mcp/read") == "\r\n\ud83d"
    times = {"text": "noon", "z": 5, "a": 5, "nan": float("nan"), "none": None, "early": -1}
    for id, time in times.items():
        storage.save_message("c", id, {"metadata": {"timestamp": time}})
    assert storage.list_messages("c") == ["early", "nan", "none", "z", "a", "text"]
