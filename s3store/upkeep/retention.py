"""The retention policy, which is stored in the archive, and holds."""

from dataclasses import replace
from typing import Unpack

from s3store import names
from s3store.collections import files, kinds
from s3store.collections._pages import OnDamage
from s3store.collections.files import FilePath, Progress
from s3store.collections.policy import (
    KEEP_ALL,
    Policy,
    PolicyChanges,
    checked,
    policy_address,
    stored_policy,
    to_facts,
)
from s3store.errors import InvalidValueError
from s3store.journal.draft import Draft
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.names import Id
from s3store.upkeep import holds
from s3store.upkeep.kept import Kept, content, items
from s3store.upkeep.reports import Hold
from s3store.upkeep.work import Work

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

        `runs`, `unfinished_runs`, `plans`, `checkpoints`, `conversations` and `outputs` are ages,
        such as "90d", after which `gc` expires a record. `keep_checkpoints` is how many of its last
        checkpoints a thread keeps. `Policy` says more.

        `trash` is how long what expires can be restored: 7 days unless set, and "off" for no trash.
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

        `kind` is such as "conversation" or "run", and `reason` is a note that `holds` shows. The
        record can still be written to. Whatever a write replaces or removes is kept until the hold
        is released, and `kept` reads it.

        The kind `scope` holds every record in the scope of that name and in the scopes inside it.
        `gc` and `erase` also spare the records that are created there later.
        """
        if not isinstance(reason, str) or len(reason) > REASON_MAX_LENGTH:
            raise InvalidValueError(f"A reason is text of at most {REASON_MAX_LENGTH} characters.")

        if _is_scope(kind):
            return holds.hold_scope(self._engine, self._scope.child(id), reason)
        return holds.hold_record(self._journal(kind, id), reason)

    def release(self, kind: str, id: Id) -> bool:
        """Lift the hold, and delete what it kept. Returns whether there was such a hold.

        Ages have kept running meanwhile. A record that another hold covers too stays held.
        """
        if _is_scope(kind):
            return holds.release_scope(self._engine, self._scope.child(id))
        return holds.release_record(self._journal(kind, id))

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

    def holds(self, *, on_damage: OnDamage = None) -> list[Hold]:
        """The holds on this scope's records, on the scopes directly inside it, and on or around it.

        It reads every record's head. One that is damaged may have a hold or not: its `CorruptError`
        is raised, unless `on_damage` is given to take it. The other holds are then returned.
        """
        return holds.listed(self._engine, self._scope, on_damage)

    def _journal(self, kind: str, id: Id) -> Journal:
        holdable = kinds.holdable()
        if found := kinds.named(kind, holdable.values()):
            return Journal(self._engine, found.address(self._scope, id))
        raise InvalidValueError(
            f"{kind!r:.40} is not a kind that can be held: use {', '.join(holdable)}, or scope. "
            "A conversation's hold covers its artifacts and outputs."
        )


def nearest_policy(engine: Engine, scope: names.Scope | None) -> Policy | None:
    """The scope's own policy, or else the nearest above it; None if there is none."""
    if scope is None:
        return None
    own = _policy_journal(engine, scope).read(stored_policy)
    return own or nearest_policy(engine, scope.parent)


def policy_or_keep_all(work: Work, scope: names.Scope) -> Policy:
    """The policy that applies in the scope. If it cannot be read, one under which nothing goes."""

    def read() -> Policy:
        return nearest_policy(work.engine, scope) or Policy()

    return work.attempt(policy_address(scope).head, read) or KEEP_ALL


def _is_scope(kind: object) -> bool:
    return str(kind).strip().lower() in ("scope", "scopes")


def _policy_journal(engine: Engine, scope: names.Scope) -> Journal:
    return Journal(engine, policy_address(scope))
