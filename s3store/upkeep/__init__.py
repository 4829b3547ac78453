"""Looking after an archive as a whole. All that it knows of a kind is in `collections.kinds`.

retention, holds, kept               the policy, holds, and what holds keep
gc, rules, citations, notes, order   the retention job
forecast                             what that job would take of the records of an import
trash, restoring                     the trash as users see it, and taking records out of it
erase, erasures, removal             deleting a scope; erasure marks; the steps shared with gc
check, doctor, du                    verifying and measuring
copy, origin, export                 taking an archive elsewhere; what a copied record remembers
inventory, work, shards, reports     what all of these share

Most records are journals. The rest are *plain records*: those of an `ObjectKind`, such as unowned
outputs, which are stored as plain objects and have no commits.
"""
