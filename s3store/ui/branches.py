"""A thread's tree of checkpoints, laid out in lanes as a graph of commits is."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

Key = tuple[str, str]
"""A checkpoint's namespace and id."""


class Row(NamedTuple):
    """How one checkpoint is drawn, in a list that has the newest at the top."""

    number: int
    """Counts the checkpoints from the oldest, which is 1."""
    lane: int
    above: list[int]
    """The lanes of its children, which come down to it. More than one make a fork."""
    passing: list[int]
    """The lanes that go by it, from a newer checkpoint to an older one."""
    inner: set[int]
    """Which of the row's lanes belong to a subgraph. Those are drawn dotted, not as branches."""
    parent: int | None
    """The parent's number, if that is stored."""
    starts_branch: bool
    """Whether its parent has another child."""
    is_aside: bool
    """Whether it is on a branch that does not lead to its namespace's latest checkpoint."""


def rows(parents: Mapping[Key, str | None]) -> dict[Key, Row]:
    """The row of each checkpoint, given each one's parent, newest first.

    The whole tree is laid out at once, so that a lane continues from one page to the next.
    """
    numbers = {key: len(parents) - index for index, key in enumerate(parents)}
    links = {
        key: parent
        for key, id in parents.items()
        if numbers.get(parent := (key[0], id or ""), len(parents) + 1) < numbers[key]
    }
    children, aside = Counter(links.values()), _aside(parents, links)
    lanes: dict[int, Key] = {}  # The checkpoint that each lane is on its way down to.
    found = {}
    for key, number in numbers.items():
        above = sorted(lane for lane, wanted in lanes.items() if wanted == key)
        # The first lane is kept for the main graph, so that a subgraph is always drawn beside it.
        lane = above[0] if above else next(n for n in count(1 if key[0] else 0) if n not in lanes)
        inner = {n for n, (namespace, _) in (lanes | {lane: key}).items() if namespace}
        for ended in above:
            del lanes[ended]
        passing, link = sorted(lanes), links.get(key)
        if link:
            lanes[lane] = link
        below, is_fork = (numbers[link], children[link] > 1) if link else (None, False)
        found[key] = Row(number, lane, above, passing, inner, below, is_fork, key in aside)
    return found


def went_on(parents: Mapping[Key, str | None]) -> set[Key]:
    """The checkpoints that the thread has moved past, so that no interrupt or error is pending.

    Such a checkpoint has a child, or belongs to a subgraph and is older than the main graph's
    latest checkpoint. LangGraph's ids rise with time, so they tell which is older.
    """
    latest = next((id for namespace, id in parents if not namespace), "")
    with_child = {(namespace, parent) for (namespace, _), parent in parents.items()}
    return {key for key in parents if key in with_child or (key[0] and key[1] < latest)}


def _aside(parents: Mapping[Key, str | None], links: Mapping[Key, Key]) -> set[Key]:
    """The checkpoints on branches that fork off the way to their namespace's latest one."""
    current = {*{key[0]: key for key in reversed([*parents])}.values()}
    for key, parent in links.items():
        if key in current:
            current.add(parent)
    aside: set[Key] = set()
    for key, parent in reversed([*links.items()]):
        if key not in current and (parent in current or parent in aside):
            aside.add(key)
    return aside
