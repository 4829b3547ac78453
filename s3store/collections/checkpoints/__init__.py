"""Checkpoints: a thread's saved states, which form a tree, each with its pending writes.

Start reading at `collection`, which has the public methods. The modules beside it each look after
one section of a thread's journal, or one task that spans them, such as pruning.
"""

from s3store.collections.checkpoints.attempts import Attempt
from s3store.collections.checkpoints.collection import Checkpoints, SaveOptions
from s3store.collections.checkpoints.kind import ThreadKind
from s3store.collections.checkpoints.logs import LogTakenError, LogWrite
from s3store.collections.checkpoints.reading import Checkpoint, Thread

__all__ = [
    "Attempt",
    "Checkpoint",
    "Checkpoints",
    "LogTakenError",
    "LogWrite",
    "SaveOptions",
    "Thread",
    "ThreadKind",
]
