"""Recording an agent's invocations as runs, without failing or stalling the agent.

An adapter is a `Recorder` that translates its framework's events into calls on a `RecordedRun`.
Such a call makes no request. It only copies its values (`content`) and adds an event to the run's
next `batch`. The `backlog` commits the batches on threads of its own, and applies the mask there.

*Content* means inputs, outputs and the text of errors. It is what `mask` and `content=False` act
on, and what is dropped first when too much is waiting.
"""

from s3store.recording.content import Content
from s3store.recording.recorder import Options, Recorder, RecorderStats, guarded, scope
from s3store.recording.run import OpenCall, RecordedRun

__all__ = [
    "Content",
    "OpenCall",
    "Options",
    "RecordedRun",
    "Recorder",
    "RecorderStats",
    "guarded",
    "scope",
]
