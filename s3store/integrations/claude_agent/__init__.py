"""The Claude Agent SDK: a project is a scope, a session a conversation, and each line a message."""

from s3store.extras import requires

with requires("claude-agent"):
    from s3store.integrations.claude_agent.importing import aimport_from, import_from
    from s3store.integrations.claude_agent.store import ClaudeSessionStore

__all__ = ["ClaudeSessionStore", "aimport_from", "import_from"]
