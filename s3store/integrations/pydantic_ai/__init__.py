"""Pydantic AI: a conversation is one of ours, and each entry of its history a message."""

from s3store.extras import requires

with requires("pydantic-ai"):
    from s3store.integrations.pydantic_ai.importing import aimport_from, import_from
    from s3store.integrations.pydantic_ai.store import PydanticConversationStore

__all__ = ["PydanticConversationStore", "aimport_from", "import_from"]
