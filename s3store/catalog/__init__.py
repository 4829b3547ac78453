"""The catalog: Parquet tables that are derived from the records, for search and SQL to read.

A catalog is a journal in the scope where it was built, and spans the scopes inside that one. It is
never the source of truth, and agents' writes never touch it. Each kind of record cuts its records
into slices (see `collections.tables`). A pass stores new and changed slices in a part, which is one
blob, and marks the slices that they replace as dead.

    kind, ledger        the journal: its parts, and the version and slices of each record
    storage             that journal in the bucket, with what to do about damage
    records, updates    listing the records, opening one as its slices, and what is new in it
    building, parquet   a part in memory, and its tables in the bucket
    indexing            a pass, which brings a catalog up to date
    batches, merging    its commits, each of one part that may take the place of others
    cleanup             what `gc` and `erase` do, so that no removed content stays behind
    reading, scanning   what search and SQL use
    sql, results        queries, and their answers
    exporting           the tables as Parquet files for other engines
"""
