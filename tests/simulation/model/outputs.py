"""An output that no conversation owns."""

from unittest.mock import ANY

from tests.simulation.model.record import Record


class Output(Record):
    ordered_by_landing = False  # A save that lands late may rank below one that landed before it.

    def save(self, text):
        self.exists, self.text = True, text

    def delete(self):
        """Of two deletes that overlap, both may succeed."""
        existed, self.exists = self.exists, False
        return None if existed else ANY

    def voids(self, later, call, skew):
        """A save that lands late does not undo a delete that began after it, by every clock."""
        removed = later.name == "delete" and later.outcome is None
        return removed and call.name == "save" and call.until + 2 * skew < later.time

    def whole(self):
        self.require()
        return self.text

    def listed(self):
        return self.exists or None
