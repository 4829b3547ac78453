"""Looking after an archive as a whole.

retention, gc, notes, erase    what may go, and taking it away
check, doctor, du              verifying and measuring
copy, export                   taking an archive elsewhere
inventory, work, reports       what these share
"""
