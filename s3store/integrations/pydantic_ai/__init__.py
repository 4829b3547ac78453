"""Pydantic AI: a conversation is one of ours, and each entry of its history a message."""

from s3store.extras import requires

with requires("pydantic-ai"):
    from s3store.integrations.pydantic_ai.importing import aimport_from, import_from
    from s3store.integrations.pydantic_ai.store import PydanticConversationStore
    from s3store.integrations.pydantic_ai.tools import OutputCapability, artifact_tools

__all__ = [
    "OutputCapability",
    "PydanticConversationStore",
    "aimport_from",
    "artifact_tools",
    "import_from",
]
