"""Whether a LangGraph thread has stopped part of the way, as it does to wait for an approval.

As in `subgraphs`, the core knows this much of LangGraph because `gc` loads no framework, and a
thread of release 0.1.0 has nothing else to go by.
"""

from s3store.codec import Tree
from s3store.collections.checkpoints import ancestry, pending
from s3store.journal import documents
from s3store.journal.documents import Ref
from s3store.journal.draft import Draft
from s3store.journal.view import View
from s3store.readable import langgraph, tasks

_ENDED = "ended"
"""The fact that has the position of the last state which left nothing to run."""
_INTERRUPT, _ERROR = langgraph.STOPS


def note(draft: Draft, state: Tree, ref: Ref) -> None:
    """Note that a state leaves nothing to run, so that `gc` can tell from the head alone."""
    if draft.facts.get("framework") == langgraph.FRAMEWORK and not _has_tasks(state):
        draft.facts[_ENDED] = ref.position


def is_waiting(view: View) -> bool:
    """Whether the latest checkpoint has tasks to run, and has not simply failed."""
    is_langgraph = view.facts.get("framework") == langgraph.FRAMEWORK
    if not (latest := is_langgraph and ancestry.latest(view, "")):
        return False
    id, ref = latest
    if view.facts.get(_ENDED) == ref.position:
        return False
    key = ancestry.key("", id)
    writes = pending.values(view, pending.read(view, [key])[key]).values()
    channels = [write.get("channel") for write in writes if isinstance(write, dict)]
    if _INTERRUPT in channels:
        return True
    return _ERROR not in channels and _has_tasks(documents.load(view, ref))


def _has_tasks(state: Tree) -> bool:
    """Whether an input, an edge, a `Send` or a join has yet to start its node."""
    if not isinstance(state, dict) or not isinstance(values := state.get("channel_values"), dict):
        return False
    updated = state.get("updated_channels")
    return tasks.any_due(values) or (isinstance(updated, list) and tasks.any_join(updated))
