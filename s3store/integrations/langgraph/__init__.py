"""A checkpointer, a store and a recorder for LangGraph."""

from s3store.extras import requires

with requires("langgraph"):
    from s3store.integrations.langgraph.importing import aimport_from, import_from
    from s3store.integrations.langgraph.recorder import LangGraphRecorder
    from s3store.integrations.langgraph.saver import LangGraphSaver
    from s3store.integrations.langgraph.store import LangGraphStore

__all__ = ["LangGraphRecorder", "LangGraphSaver", "LangGraphStore", "aimport_from", "import_from"]
