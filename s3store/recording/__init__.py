"""Recording an agent's invocations as runs, without failing or stalling the agent.

An adapter is a `Recorder` that translates its framework's events into calls on a `RecordedRun`.
Such a call only copies its values (`content`) and adds an event to the run's next `batch`. The
`backlog` commits the batches on threads of its own.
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
