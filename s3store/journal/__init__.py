"""The one storage primitive: a small ordered map with atomic multi-key commits.

    journal, engine, latest            reading and changing one journal; what all of them share
    commit, group, publish             the commit protocol
    view, draft, section               reading a head, and preparing the next
    head, layer, segments, blocks      what a journal is made of, in memory and in the bucket
    frames, forms, stored              compressing stored objects, and checking their JSON
    compaction, sweep                  keeping heads small and buckets clean
    damaged                            giving up a head that cannot be read
    pace, sign                         fair turns for processes that write to one journal
    lease, own_lease                   holding a lease, and refusing the writes of others
    turn, waiting_room                 waiting for a lease
    blobs                              large bodies that rows reference
    documents, delta, borrowing        values that are saved again and again, as patches
    kept                               what a hold or a rewind saves from being dropped
    trash                              expired records and pruned parts, until they are deleted
    stage                              many commits made in memory and landed as one, for imports
    listing, recency, hints            finding journals by their markers, or by their last write

The invariants that comments cite by number are listed in docs/architecture.md.
"""
