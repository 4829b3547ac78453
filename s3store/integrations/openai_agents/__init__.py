"""The OpenAI Agents SDK: a session is a conversation, and each item a message."""

from s3store.extras import requires

with requires("openai-agents"):
    from s3store.integrations.openai_agents.importing import aimport_from, import_from
    from s3store.integrations.openai_agents.recorder import OpenAIRecorder
    from s3store.integrations.openai_agents.session import OpenAISession

__all__ = ["OpenAIRecorder", "OpenAISession", "aimport_from", "import_from"]
