"""Google ADK: its session and artifact services, in a scope per app and user."""

from s3store.extras import requires

with requires("adk"):
    from s3store.integrations.adk.artifacts import AdkArtifactService
    from s3store.integrations.adk.sessions import AdkSessionService

__all__ = ["AdkArtifactService", "AdkSessionService"]
