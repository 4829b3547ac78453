"""The private names of Strands that the integration needs.

Strands puts its own prefix, such as `session/`, before a `Storage`'s keys, unless the
attribute `_namespaced` says that the caller has already chosen a folder.
"""

from typing import Any

from s3store.extras import private_name

_ATTRIBUTE = "_namespaced"
_FLAG = private_name("strands-agents", f"strands.storage.storage:_NamespacedStorage.{_ATTRIBUTE}")


def set_namespaced(storage: object) -> None:
    """Tell Strands to add no prefix to this storage's keys."""
    setattr(storage, _ATTRIBUTE, _FLAG)


def internal_state(agent: Any) -> dict[str, Any]:
    """The interrupts and the model's state in a `SessionAgent`, under their names in a snapshot."""
    return dict(agent._internal_state)


def repaired(messages: list[Any]) -> list[Any]:
    """The messages with tool calls and results paired up, as a repository's restore has them."""
    manager = "strands.session.repository_session_manager:RepositorySessionManager"
    repair = private_name("strands-agents", f"{manager}._fix_broken_tool_use")
    return list(repair(None, messages))
