"""A checkpointer and a store for LangGraph."""

from s3store.extras import requires

with requires("langgraph"):
    from s3store.integrations.langgraph.saver import LangGraphSaver
    from s3store.integrations.langgraph.store import LangGraphStore

__all__ = ["LangGraphSaver", "LangGraphStore"]
