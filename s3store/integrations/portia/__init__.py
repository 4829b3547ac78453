"""Portia's storage. The SDK is imported on first use, so `import_from` works without it."""

from typing import TYPE_CHECKING

from s3store.integrations.portia.importing import aimport_from, import_from

if TYPE_CHECKING:
    from s3store.integrations.portia.storage import PortiaStorage, attach
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from s3store.integrations.portia import storage

        return getattr(storage, name)


__all__ = ["PortiaStorage", "aimport_from", "attach", "import_from"]
