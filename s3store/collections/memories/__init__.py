"""Memories: what agents remember across conversations, as items in a tree of namespaces.

store       the interface
kind        what upkeep knows of it
paths       a namespace's id, key and marker
items       the journal of one namespace
vectors     ranking by nearness
format_1    items from before namespaces had journals of their own
"""

from s3store.collections.memories.items import Memory
from s3store.collections.memories.store import Memories, MemoryStore, NamespaceInfo, NewMemory

__all__ = ["Memories", "Memory", "MemoryStore", "NamespaceInfo", "NewMemory"]
