"""Workspaces: a tree of files that a conversation owns, with its earlier states.

    collection, models     the public interface, and the values that it returns
    tree, history          the stored entries, and the snapshots that lead back from them
    packs                  the files' bytes, many to an object
    paths, grep            checking and matching paths; finding lines
    folder, ignoring       a local folder, whose links are never followed; `.gitignore`
    capturing, restoring   from such a folder into a workspace, and back
    owned                  a workspace's part in its conversation's fork, check, export and search

A workspace is four sections of its conversation's journal, so whatever happens to that record
happens to the workspace too.
"""

from s3store.collections.workspaces.collection import Workspace, Workspaces
from s3store.collections.workspaces.models import (
    FileInfo,
    FileMatch,
    LeftOut,
    WorkspaceRestore,
    WorkspaceSnapshot,
)

__all__ = [
    "FileInfo",
    "FileMatch",
    "LeftOut",
    "Workspace",
    "WorkspaceRestore",
    "WorkspaceSnapshot",
    "Workspaces",
]
