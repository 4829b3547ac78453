"""Moving history in from another store. Each integration's `import_from` is built on this.

An importer lists its source as `Record`s, and gives them to a `Job`. Each record's `play` reads the
source, and writes to a `Target` through the ordinary integration. Those writes are only staged in
memory. The job then lands them in one commit, with a `ledger` of what was imported, so that a
second import adds only what is new.

>>> import s3store
>>> def import_from(source, archive, **options):
...     def record(id):
...         def play(target):
...             target.messages([(s3store.NewMessage(text), time) for time, text in source[id]])
...         return Record("conversation", id, play)
...     with Job(source, archive, **options) as job:
...         return job.run(map(record, source))
>>> archive, old = s3store.open("memory://"), {"c1": [("2024-05-01T09:00:00Z", "Hello")]}
>>> import_from(old, archive).counts, import_from(old, archive).unchanged
({'conversation': 1}, 1)
>>> archive.conversations.get("c1").updated_at.year
2024
"""

from s3store.importing.job import Job, Options, awaited
from s3store.importing.report import ImportReport
from s3store.importing.sources import Database, Location
from s3store.importing.target import Record, Target, Time

__all__ = [
    "Database",
    "ImportReport",
    "Job",
    "Location",
    "Options",
    "Record",
    "Target",
    "Time",
    "awaited",
]
