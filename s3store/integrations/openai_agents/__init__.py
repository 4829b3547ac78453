"""The OpenAI Agents SDK: a session is a conversation, and each item a message."""

from s3store.extras import requires

with requires("openai-agents"):
    from s3store.integrations.openai_agents.importing import aimport_from, import_from
    from s3store.integrations.openai_agents.recorder import OpenAIRecorder
    from s3store.integrations.openai_agents.session import OpenAISession
    from s3store.integrations.openai_agents.tools import artifact_tools, truncate_outputs

__all__ = [
    "OpenAIRecorder",
    "OpenAISession",
    "aimport_from",
    "artifact_tools",
    "import_from",
    "truncate_outputs",
]
