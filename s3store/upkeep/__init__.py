"""Looking after an archive as a whole.

policy, retention                what may go, and what is on hold
gc, rules, citations, notes      the retention job
erase, removal                   deleting a scope; the steps that it shares with gc
check, doctor, du                verifying and measuring
copy, export                     taking an archive elsewhere
inventory, work, reports         what all of these share
"""
