"""Strands Agents: sessions as conversations, and `Storage` on stores."""

from s3store.extras import requires

with requires("strands"):
    from s3store.integrations.strands.importing import aimport_from, import_from
    from s3store.integrations.strands.session import StrandsSessionManager
    from s3store.integrations.strands.storage import StrandsStorage

__all__ = ["StrandsSessionManager", "StrandsStorage", "aimport_from", "import_from"]
