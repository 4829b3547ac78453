"""State persisters and a recorder of actions for Apache Burr."""

from s3store.extras import requires

with requires("burr"):
    from s3store.integrations.burr import _private
    from s3store.integrations.burr.importing import aimport_from, import_from
    from s3store.integrations.burr.persister import AsyncBurrPersister, BurrPersister
    from s3store.integrations.burr.recorder import ActionRecorder, AsyncActionRecorder

_private.check()

__all__ = [
    "ActionRecorder",
    "AsyncActionRecorder",
    "AsyncBurrPersister",
    "BurrPersister",
    "aimport_from",
    "import_from",
]
