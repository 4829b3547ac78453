"""Copying an archive into another, beside its writers: a backup, a restore or a move.

job        the order of the work, and its report
sides      what each of the two archives holds
carrier    bringing one record over, and making sure that its copy is sound
transfer   the commit that does so for a journal, unless it would destroy someone's work
judge      telling which records were erased
erasing    removing those from the destination
notes      what lets the next copy pass over unchanged records without reading them
"""

from s3store.upkeep.copy.job import copy

__all__ = ["copy"]
