"""The retention policy, which is stored in the archive, and holds."""

import re
from dataclasses import replace
from typing import Unpack

from s3store import names
from s3store.collections import files, kinds
from s3store.collections.files import FilePath, Progress
from s3store.collections.kinds import ListedJournal
from s3store.collections.policy import (
    Policy,
    PolicyChanges,
    checked,
    policy_address,
    stored_policy,
    to_facts,
)
from s3store.errors import InvalidValueError
from s3store.journal import head, kept
from s3store.journal.draft import HOLD, Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.units import moment
from s3store.upkeep import inventory
from s3store.upkeep.kept import Kept, content, items
from s3store.upkeep.reports import Hold

REASON_MAX_LENGTH = 1000


class Retention:
    """The stored retention policy, and holds. This is `archive.retention`.

    >>> import s3store
    >>> retention = s3store.open("memory://").retention
    >>> retention.set(runs="90d", keep_checkpoints=20).runs
    datetime.timedelta(days=90)
    >>> retention.get().conversations is None
    True
    """

    def __init__(self, engine: Engine, scope: names.Scope) -> None:
        self._engine, self._scope = engine, scope

    def get(self) -> Policy:
        """The policy that `gc` applies here: this scope's own, or else the nearest above it."""
        return nearest_policy(self._engine, self._scope) or Policy()

    def set(self, **changes: Unpack[PolicyChanges]) -> Policy:
        """Change some rules, and keep the rest as `get` shows them. None or "never" clears one.

        From then on a scope has a policy of its own, and no longer follows the one above it.
        """
        rules = checked(changes)
        if not rules:
            return self.get()
        inherited = nearest_policy(self._engine, self._scope.parent) or Policy()

        def change(draft: Draft) -> Policy:
            policy = replace(stored_policy(draft) or inherited, **rules)
            draft.facts.update(to_facts(policy))
            return policy

        return _policy_journal(self._engine, self._scope).commit(change)

    def clear(self) -> None:
        """Remove this scope's own policy, so that it follows the one above it again."""
        _policy_journal(self._engine, self._scope).commit(Draft.delete)

    def hold(self, kind: str, id: Id, reason: str = "") -> Hold:
        """Keep a record from `gc`, `delete` and `erase`.

        The record can still be written to. Whatever a write replaces or removes is kept until the
        hold is released, and `kept` reads it.
        """
        if not isinstance(reason, str) or len(reason) > REASON_MAX_LENGTH:
            raise InvalidValueError(f"A reason is text of at most {REASON_MAX_LENGTH} characters.")

        def change(draft: Draft) -> Hold:
            draft.require()
            old = draft.hold or head.Hold(draft.now(), "")
            draft.hold = head.Hold(old.since, reason or old.reason)
            return describe_hold(draft, draft.hold, self._scope.names)

        return self._journal(kind, id).maintain(change)

    def release(self, kind: str, id: Id) -> bool:
        """Lift the hold, and delete what it kept. Returns whether the record was on hold.

        The record's age has kept running meanwhile.
        """

        def change(draft: Draft) -> bool:
            draft.require()
            held, draft.hold, draft.by_user = draft.hold, None, False
            if kept.drop(draft, HOLD):
                kinds.of_journal(draft.address).after_release(draft)
            return held is not None

        return self._journal(kind, id).maintain(change)

    def kept(self, kind: str, id: Id) -> list[Kept]:
        """What writes have replaced or removed and the record still keeps, oldest first.

        >>> import s3store
        >>> archive = s3store.open("memory://kept")
        >>> store = archive.stores.open("prices")
        >>> store["tea"] = 3
        >>> _ = archive.retention.hold("store", "prices")
        >>> store["tea"] = 4
        >>> [(item.key, item.value) for item in archive.retention.kept("store", "prices")]
        [('tea', 3)]
        """
        return self._journal(kind, id).read(items)

    def kept_bytes(self, kind: str, id: Id, item_id: str) -> bytes:
        """The bytes of a kept artifact, or the UTF-8 text of a kept output."""
        item_id = names.check_id(item_id, "item id")
        return self._journal(kind, id).read(lambda view: b"".join(content(view, item_id)[1]))

    def kept_file(
        self, kind: str, id: Id, item_id: str, path: FilePath, *, progress: Progress = None
    ) -> Kept:
        """Stream a kept artifact or output into a file, which appears whole or not at all."""
        item_id = names.check_id(item_id, "item id")

        def reader(view: View) -> Kept:
            item, chunks = content(view, item_id)
            files.write(path, chunks, item.size or 0, progress)
            return item

        return self._journal(kind, id).read(reader)

    def holds(self) -> list[Hold]:
        """The holds in this scope, not counting scopes inside it. Reads every record's head."""

        def reader(view: View) -> Hold | None:
            hold = view.head.hold
            return describe_hold(view, hold, self._scope.names) if hold else None

        def held(record: ListedJournal) -> Hold | None:
            return Journal(self._engine, record.address).read(reader, listed_etag=record.etag)

        records = (
            record
            for kind in kinds.holdable().values()
            for record in inventory.heads(self._engine, self._scope, kind)
        )
        return sorted(filter(None, self._engine.runtime.stream(held, records)))

    def _journal(self, kind: str, id: Id) -> Journal:
        holdable = kinds.holdable()
        typed = re.sub(r"[ _-]", " ", str(kind).strip().lower()).removesuffix("s")
        for found in holdable.values():
            if typed in (found.name, found.noun or found.name, found.folder.removesuffix("s")):
                return Journal(self._engine, self._scope.address(found.folder, id))
        raise InvalidValueError(
            f"{kind!r:.40} is not a kind that can be held: use {', '.join(holdable)}. "
            "A conversation's hold covers its artifacts and outputs."
        )


def describe_hold(view: View, hold: head.Hold, scope: tuple[str, ...]) -> Hold:
    """A head's hold, as users see it."""
    return Hold(scope, kinds.of(view.address).name, view.id, moment(hold.since), hold.reason)


def nearest_policy(engine: Engine, scope: names.Scope | None) -> Policy | None:
    """The scope's own policy, or else the nearest above it; None if there is none."""
    if scope is None:
        return None
    own = _policy_journal(engine, scope).read(stored_policy)
    return own or nearest_policy(engine, scope.parent)


def _policy_journal(engine: Engine, scope: names.Scope) -> Journal:
    return Journal(engine, policy_address(scope))
