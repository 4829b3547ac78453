"""The dashboard: a local web page for looking into an archive."""

from s3store.extras import requires

with requires("ui"):
    from s3store.ui.server import Dashboard

__all__ = ["Dashboard"]
