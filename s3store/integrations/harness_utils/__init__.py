"""harness-utils: a storage backend, and a manager on it. Only the manager needs the framework."""

from typing import TYPE_CHECKING

from s3store.integrations.harness_utils.importing import aimport_from, import_from
from s3store.integrations.harness_utils.storage import HarnessStorage

if TYPE_CHECKING:
    from s3store.integrations.harness_utils.manager import conversation_manager
else:

    def __getattr__(name: str) -> object:
        if name != "conversation_manager":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from s3store.integrations.harness_utils.manager import conversation_manager

        return conversation_manager


__all__ = ["HarnessStorage", "aimport_from", "conversation_manager", "import_from"]
