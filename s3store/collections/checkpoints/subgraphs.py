"""Which namespaces of a LangGraph thread hold subgraph calls that are over.

LangGraph gives each call of a subgraph a namespace of its own, with a task's id after a colon. The
call's metadata names the checkpoints that it was made from. A subgraph with its own memory has one
namespace for all calls, without a colon. The core knows this much of LangGraph because `gc` prunes
threads without loading any framework, and those of release 0.1.0 have nothing else to go by.
"""

from collections.abc import Container, Sequence

from s3store.collections.checkpoints import ancestry
from s3store.collections.checkpoints.ancestry import Outline
from s3store.journal.view import View
from s3store.readable import langgraph


def finished(view: View, outlines: Sequence[Outline], kept: Container[str]) -> set[str]:
    """The namespaces of the calls that were made from a checkpoint whose key is not in `kept`."""
    if view.facts.get("framework") != langgraph.FRAMEWORK:
        return set()
    order = {outline.key: number for number, outline in enumerate(outlines)}
    last = {outline.namespace: outline for outline in outlines}
    oldest_step = next((o for o in outlines if not o.namespace and o.key in kept), None)
    over: set[str] = set()

    def is_older(call: Outline, id: str, than: Outline) -> bool:
        # LangGraph's ids rise with time. Clocks can differ, so the order of saving must agree.
        return id < than.id and order[call.key] < order[than.key]

    def is_over(call: Outline) -> bool:
        parents = call.metadata.get("parents")
        if isinstance(parents, tuple):  # A custom serializer has encoded them.
            return oldest_step is not None and is_older(call, call.id, oldest_step)
        if not isinstance(parents, dict):
            return False
        callers = [name for name in parents if name in last and name != call.namespace]
        if not callers or not isinstance(id := parents[caller := max(callers, key=len)], str):
            return False
        if caller in over:
            return True
        if (step := ancestry.key(caller, id)) in order:
            return step not in kept
        # The calling step is not stored: it was pruned earlier, or else has yet to be saved.
        return is_older(call, id, last[caller])

    for namespace in sorted(last, key=lambda namespace: namespace.count("|")):  # Callers first.
        if ":" in namespace and is_over(last[namespace]):
            over.add(namespace)
    return over
