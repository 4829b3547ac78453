"""Which conversation a running graph's tools and files belong to."""

from langchain_core.runnables import RunnableConfig

from s3store.extras import private_name
from s3store.integrations.langgraph.saver import LangGraphSaver
from s3store.tools.toolkit import Found

_CHECKPOINTER = private_name("langgraph", "langgraph._internal._constants:CONFIG_KEY_CHECKPOINTER")


def find_thread(config: RunnableConfig) -> Found:
    """The run's `thread_id`, if it has one, and the archive of its `LangGraphSaver`."""
    configurable = config.get("configurable", {})
    saver = configurable.get(_CHECKPOINTER)
    stored_in = saver.archive if isinstance(saver, LangGraphSaver) else None
    return Found(configurable.get("thread_id"), stored_in=stored_in)
