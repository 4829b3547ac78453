"""The one private name of Strands that the integration needs.

Strands puts its own prefix, such as `session/`, before a `Storage`'s keys, unless the
attribute `_namespaced` says that the caller has already chosen a folder.
"""

from s3store.extras import private_name

_ATTRIBUTE = "_namespaced"
_MARK = private_name("strands-agents", f"strands.storage.storage:_NamespacedStorage.{_ATTRIBUTE}")


def mark_as_namespaced(storage: object) -> None:
    """Tell Strands to add no prefix to this storage's keys."""
    setattr(storage, _ATTRIBUTE, _MARK)
