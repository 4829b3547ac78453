"""The one storage primitive: a small ordered map with atomic multi-key commits.

    layer, frames, head, segments    the stored forms
    section, view, draft             reading a head, and preparing the next
    journal, group, publish          the commit protocol
    compaction, sweep                keeping heads small and buckets clean
    kept                             what a hold or a rewind saves from being dropped
    documents, lease, listing        recipes that several collections share

The invariants that comments cite by number are listed in docs/architecture.md.
"""
