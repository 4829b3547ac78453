"""What a save builds on.

Burr tells `save` only a sequence id, which a rewind uses again, so a stale worker looks just like
a rewind. Each load and each save therefore leaves a bookmark, and the save of the next step uses
it up. They belong to the process, because Burr may load through one persister and save through
another, and one persister may serve several copies of an application.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from s3store.runtime import reset_after_fork

_APPS, _PER_APP = 50_000, 32


@dataclass(frozen=True, slots=True, eq=False)
class Bookmark:
    sequence_id: int
    """The step that the application stands at; -1 before its first."""
    revision: str
    """Of the checkpoint that was the latest then."""
    owner: object
    loaded: bool


class Bookmarks:
    def __init__(self) -> None:
        self._apps: OrderedDict[Hashable, list[Bookmark]] = OrderedDict()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()

    def before(self, app: Hashable, sequence_id: int, owner: object) -> Bookmark | None:
        """The bookmark that this step follows; None if it starts the application over."""
        with self._lock:
            known = self._apps.get(app, [])
        marks = [mark for mark in known if mark.loaded or mark.owner is owner]
        if exact := [mark for mark in marks if mark.sequence_id == sequence_id - 1]:
            same = [mark for mark in exact if mark.revision == exact[-1].revision]
            return next((mark for mark in same if mark.owner is owner), same[-1])
        # Burr skips an id when it refuses a step's inputs.
        marks = [mark for mark in marks if mark.owner is owner] or marks
        if marks and marks[-1].sequence_id < sequence_id:
            return marks[-1]
        # A worker that has waited while so many others came and went is stale.
        crowded_out = sequence_id > 0 and len(known) == _PER_APP
        return Bookmark(sequence_id - 1, "", owner, loaded=False) if crowded_out else None

    def add(self, app: Hashable, mark: Bookmark, used: Bookmark | None = None) -> None:
        with self._lock:
            marks = [old for old in self._apps.pop(app, ()) if old is not used]
            if len(marks) == _PER_APP:  # Reading an application over and over must not unseat it.
                running = next((old for old in reversed(marks) if not old.loaded), None)
                del marks[1 if marks[0] is running else 0]
            self._apps[app] = [*marks, mark]
            if len(self._apps) > _APPS:
                self._apps.popitem(last=False)


bookmarks = Bookmarks()
