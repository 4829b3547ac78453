"""Deep Agents: the agent's files are a conversation's workspace."""

from s3store.extras import requires

with requires("deepagents"):
    from s3store.integrations.deepagents.backend import DeepAgentsBackend
    from s3store.integrations.deepagents.importing import aimport_from, import_from

__all__ = ["DeepAgentsBackend", "aimport_from", "import_from"]
