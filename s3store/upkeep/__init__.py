"""Looking after an archive as a whole.

policy, retention              what may go, and what is on hold
gc, notes, erase, removal      taking it away
check, doctor, du              verifying and measuring
copy, export                   taking an archive elsewhere
inventory, work, reports       what these share
"""
