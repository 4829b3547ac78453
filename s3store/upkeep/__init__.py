"""Looking after an archive as a whole. All that it knows of a kind is in `collections.kinds`.

retention, kept                      the policy and holds, and what holds keep
gc, rules, citations, notes, order   the retention job
erase, erasures, removal             deleting a scope; its marks; the steps that it shares with gc
check, doctor, du                    verifying and measuring
copy, origin, export                 taking an archive elsewhere; what a copied record remembers
inventory, work, reports             what all of these share
"""
