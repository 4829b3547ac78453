"""A checkpoint's pending writes as they are stored, and which of them a reader is shown."""

import time
from collections.abc import Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

from s3store import Attempt
from s3store import Checkpoint as Saved
from s3store.integrations.langgraph._private import NULL_TASK_ID, is_task_output
from s3store.integrations.langgraph._values import dump_channel
from s3store.readable.langgraph import STOPS

Rows = dict[tuple[str, int], dict[str, Any]]
"""From a task's id and a write's index, to the write's `path`, `channel` and `value`."""


def to_rows(
    serde: SerializerProtocol,
    thread: str,
    writes: Sequence[tuple[str, Any]],
    task_id: str,
    task_path: str,
) -> Rows:
    """One task's writes as they are stored. Errors, interrupts and answers have negative indexes.

    A task keeps both its last error and its last interrupt. Their field `at` tells which came
    later.
    """
    now = time.time()
    return {
        (task_id, WRITES_IDX_MAP.get(channel, index)): {
            "path": task_path,
            "channel": channel,
            "value": dump_channel(serde, value, thread),
            **({"at": now} if channel in STOPS else {}),
        }
        for index, (channel, value) in enumerate(writes)
    }


def in_order(rows: Rows) -> list[PendingWrite]:
    """The writes in the order in which a run applies them, with their values still as stored."""
    ordered = sorted(rows.items(), key=lambda row: writes_sort_key(row[1]["path"], *row[0]))
    return [(task, write["channel"], write["value"]) for (task, _), write in ordered]


def of_finished_tasks(rows: Rows) -> Rows:
    """Only the writes of tasks that ran to their end."""
    finished = {task for (task, _), write in rows.items() if is_task_output(write["channel"])}
    return {key: write for key, write in rows.items() if key[0] in finished - {NULL_TASK_ID}}


def resumable(saved: Saved) -> Attempt | None:
    """The tentative writes of the last `Command` that reached no checkpoint, if a task ran in it.

    Only the runs of a `Command` label their attempts.
    """
    labelled = [attempt for attempt in saved.attempts if attempt.label]
    tasks = {task for last in labelled[-1:] for rows in last.writes.values() for task, _ in rows}
    return labelled[-1] if tasks - {NULL_TASK_ID} else None


def as_resumed(saved: Saved) -> Rows:
    """The pending writes that a run with no input would go on from."""
    attempt = resumable(saved)
    return saved.writes | (attempt.writes.get((saved.namespace, saved.id), {}) if attempt else {})


def replaceable(rows: Rows) -> list[tuple[str, int]]:
    """The keys of the writes that replace an earlier one. Under any other key, the first stays."""
    return [key for key in rows if key[1] < 0]
