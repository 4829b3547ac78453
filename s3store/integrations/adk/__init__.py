"""Google ADK: its session and artifact services, in a scope per app and user."""

from s3store.extras import requires

with requires("adk"):
    from s3store.integrations.adk.artifacts import AdkArtifactService
    from s3store.integrations.adk.importing import aimport_from, import_from
    from s3store.integrations.adk.sessions import AdkSessionService
    from s3store.integrations.adk.tools import OutputPlugin, artifact_tools

__all__ = [
    "AdkArtifactService",
    "AdkSessionService",
    "OutputPlugin",
    "aimport_from",
    "artifact_tools",
    "import_from",
]
