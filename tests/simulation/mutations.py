"""The safeguards that `mutate` takes away, one at a time, to show that the simulation can fail."""

from s3store.buckets.client import Client
from s3store.buckets.conditions import Conditions
from s3store.calls import Call, InFlight
from s3store.collections._transaction import Transaction
from s3store.collections.artifacts import Artifacts
from s3store.collections.checkpoints import Checkpoints, logs, salvage
from s3store.collections.conversations import Conversations
from s3store.collections.kinds import JournalKind
from s3store.collections.plans import Plans
from s3store.collections.unowned import OutputKind
from s3store.collections.writer import Writer
from s3store.journal import blobs, head, kept, listing, sweep, trash
from s3store.journal.commit import Committer
from s3store.journal.compaction import Compaction
from s3store.journal.draft import Draft
from s3store.journal.latest import LatestHead
from s3store.journal.lease import LeaseBlock
from s3store.journal.own_lease import admit
from s3store.journal.publish import publish
from s3store.journal.turn import Turn
from s3store.journal.view import MissingKeys, View
from s3store.upkeep import holds, inventory, restoring
from s3store.upkeep.copy import transfer
from s3store.upkeep.erase import _Clearing
from s3store.upkeep.notes import ExpiryState
from s3store.upkeep.removal import Remover
from s3store.upkeep.rules import Rules

TOKEN, SAME_TOKEN = "self._runtime.token()", "'0' * 16"
LOOK_UP = "if in_doubt and (current := reload())"
VERDICT = "current if winner == head.commit_at(head.seq) else None"
FORGOTTEN = 'cause = "the journal no longer remembers that commit"'
AGE = "self.written if by_user else head.written"
OWN_STAMP = "not self._wrote_last(draft, before)"

# A name begins with the number of the invariant, or with its subject. The first item is the focus
# under which seeds are drawn. Each edit after it is a function, a text that occurs once in that
# function, and what to put there.
MUTATIONS = {
    "1: only a group's leader hears that its commit failed": [
        "groups",
        (Committer._serve, "else copy(error))", "else None)"),
    ],
    "1: one caller's refusal fails its group": [
        "groups",
        (Committer._apply, "request.error = error", "raise"),
    ],
    "2: a deleted record's head is deleted": [
        "deletes",
        (
            Committer._land,
            "self._pace.won(stored.head, len(compaction.written))",
            "head.is_tombstone and self._client.discard([self._address.head])",
        ),
    ],
    "3: commits share one id": [
        "forgotten commits",
        (Committer._land, "self._pace.commit_id()", SAME_TOKEN),
    ],
    "3: tombstones are alike, so an ETag comes back": [
        "deletes without versions",
        (head.tombstone, "head.seq, head.epoch, head.commits[-_ID:]", "0, head.epoch, ''"),
    ],
    "3: a tombstone forgets the versions": [
        "deletes",
        (head.tombstone, ", version, retired_version=version", ""),
    ],
    "3: a delete under a lease forgets the versions": [
        "leased deletes",
        (Draft.empty, ", retired_version=self._next.highest_version", ""),
    ],
    "3: an artifact's delete forgets its version": [
        "artifacts",
        (Artifacts.delete, "draft.retire", "id"),
    ],
    "4: a send takes the present ETag": ["races", (publish, "base.etag", "reload().etag")],
    "4: a 412 after a lost reply is a plain loss": [
        "doubt",
        (publish, "Refused:\n                if not in_doubt", "Refused:\n                if True"),
    ],
    "4: a refused connection ends the doubt": [
        "refused resends",
        (publish, "in_doubt or failure.sent", "failure.sent"),
    ],
    "4: a send that has not landed yet never will": [
        "doubt",
        (publish, LOOK_UP, f"if reload().head.seq < head.seq: return None\n            {LOOK_UP}"),
    ],
    "4: any commit at our number is ours": ["doubt", (publish, VERDICT, "current")],
    "4: no commit at our number is ours": ["doubt", (publish, VERDICT, "None")],
    "4: a forgotten commit was ours": ["forgotten commits", (publish, FORGOTTEN, "return current")],
    "4: a forgotten commit was another's": [
        "forgotten commits",
        (publish, FORGOTTEN, "return None"),
    ],
    "4: running out of time means not written": ["outages", (publish, "if in_doubt:", "if False:")],
    "4: an error while in doubt means not written": [
        "doubt",
        (publish, "error:\n        if not in_doubt", "error:\n        if True"),
    ],
    "4: an interrupted group was not written": [
        "groups",
        (Committer._join, "OutcomeUnknownError(", "UnavailableError("),
    ],
    "5: a refusal rests on the cache": [
        "stale caches",
        (Committer._attempt, "Outcome.VOID if guess else Outcome.SETTLED", "Outcome.SETTLED"),
    ],
    "5: the changes of a group do not see each other": [
        "groups",
        (Committer._apply, "Draft(head,", "Draft(start,"),
    ],
    "5: a version is not checked on a rebase": [
        "races",
        (Conversations._write, "prepared = ", "first = iter([if_version]); prepared = "),
        (Conversations._write, "_advance(draft, if_version)", "_advance(draft, next(first, None))"),
    ],
    "5: the count limit is not checked on a rebase": [
        "artifacts",
        (Artifacts._put, "blob = ", "first = iter([True]); blob = "),
        (Artifacts._put, "if old is None", "if next(first, False) and old is None"),
    ],
    "5: a transaction's reads are not checked": [
        "calm transactions",
        (Transaction._replay, "!= result:", "!= result and False:"),
    ],
    "5: a delete ignores a hold": ["holds", (Draft.check_not_held, "if self.hold", "if False")],
    "5: expiry trusts its plan's age": [
        "expiry",
        (
            Remover.remove_journal,
            "why(view) if",
            "(not view.head.hold and Expiry('', 'planned')) if",
        ),
    ],
    "5: expiry ignores a lease": [
        "expiry of leased records",
        (ExpiryState.of.__func__, "head.lease.expires", "0.0"),
        (Remover._commit, "journal.commit", "journal.maintain"),
    ],
    "6: a blob's name is used again": ["artifacts", (Committer._upload, TOKEN, SAME_TOKEN)],
    "6: a segment's name is used again": ["segments", (Compaction._write, TOKEN, SAME_TOKEN)],
    "6: a commit does not wait for its uploads": [
        "markers",
        (
            Draft._set_marks,
            'self.segments.client.put(key, b"")',
            "self.segments.client.runtime.start(lambda: self.segments.client.put(key, b''))",
        ),
    ],
    "6: a fork shares its source's blobs": [
        "forks",
        (blobs.adopt, "rows = list(rows)", "return list(rows)"),
    ],
    "6: the loser of a race deletes what it dropped": [
        "segments",
        (Committer._land, "_discard(compaction.written)", "_discard(compaction.dropped)"),
    ],
    "6: a writer in doubt deletes its uploads": [
        "uploads in doubt",
        (Committer._finish, "not isinstance(request.error, OutcomeUnknownError)", "True"),
    ],
    "6: the first 404 is damage": [
        "segments",
        (MissingKeys.judged, "missing.key in self._missed", "True"),
    ],
    "6: a fork's target judges its source's 404": ["forks", (Committer._apply, "only=draft", "")],
    "6: a marker counts without its head": [
        "markers",
        (listing.marked, "if belongs and view.exists", "if view.exists"),
    ],
    "7: no fence": ["sweeps", (sweep.execute, "draft.fence()", "pass")],
    "7: no fence on a missing head": [
        "sweeps of new records",
        (sweep.execute, "draft.fence()", "draft.head.seq and draft.fence()"),
    ],
    "7: a commit takes uploads of any epoch": [
        "sweeps",
        (Committer._apply, "base.epoch", "0"),
        (Draft.fence, "self._epoch + 1", "self.head.epoch + 1"),
    ],
    "7: a tombstone forgets the epoch": [
        "sweeps of deleted records",
        (head.tombstone, "head.epoch", "0"),
    ],
    "7: the sweep trusts the head from before its fence": [
        "sweeps",
        (
            sweep.execute,
            "journal.read(lambda view: _unreferenced(view, listed))",
            "planned.garbage",
        ),
    ],
    "7: the sweep lists after its fence": [
        "sweeps",
        (sweep.execute, "(view, listed)", "(view, [*journal.engine.client.objects('')])"),
    ],
    "7: the sweep overlooks markers": [
        "markers",
        (View.references, ", *self.head.marks.values()", ""),
    ],
    "7: the sweep leaves deleted rows": ["segments", (sweep.execute, "draft.wants_purge =", "_ =")],
    "7: the sweep leaves unfinished uploads": [
        "uploads",
        (sweep.abandoned_uploads, "u.started <= cutoff", "False"),
    ],
    "8: a holder's token is not checked": [
        "leases",
        (admit, "lease.token != own.token or ", ""),
    ],
    "8: a holder writes once its lease is gone": [
        "leases",
        (
            admit,
            "lease is None or lease.token != own.token or left <= 0",
            "lease and lease.token != own.token",
        ),
    ],
    "8: others ignore a lease": ["calm leases", (admit, "elif lease and left > 0", "elif False")],
    "8: a write leaves a lapsed lease in place": [
        "lapsed leases",
        (admit, "draft.lease = None", "pass"),
    ],
    "8: taking a lease ignores its holder": [
        "calm leases",
        (Turn._try, "admit(draft, None)", "self._keeps or admit(draft, None)"),
    ],
    "8: a lease is not renewed": [
        "calm leases",
        (LeaseBlock._renew, "if draft.lease:", "if False:"),
    ],
    "8: a renewal takes a lost lease back": [
        "leases",
        (LeaseBlock._renew, "admit(draft, self._own)", "draft.lease or self._take(draft)"),
    ],
    "8: a release frees anyone's lease": [
        "leases",
        (Turn._let_go, "self._is_ours(draft)", "True"),
    ],
    "8: a transaction commits without its lock": [
        "transactions",
        (LeaseBlock.commit_and_close, "admit(draft, self._own)", ""),
    ],
    "8: a transaction keeps its lock": [
        "calm transactions",
        (LeaseBlock.commit_and_close, "pass_on(draft, self._seconds)", ""),
    ],
    "9: an outage is a missing record": [
        "outages",
        (LatestHead.reload, "except Missing", "except Exception"),
    ],
    "9: an outage ends a listing": [
        "outages",
        (Client.pages, "while True:", "with suppress(UnavailableError):\n      while True:"),
    ],
    "10: a hold or a sweep renews the age": ["ages", (Draft.finish, AGE, "self.written")],
    "10: a write does not renew the age": [
        "ages",
        (Draft.finish, AGE, "head.written or self.written"),
    ],
    "10: pruning or copying renews the age": [
        "pruning",
        (Draft.finish, "bool(edited) and (self.by_user or self._renewed)", "bool(edited)"),
    ],
    "11: the server is trusted unchecked": [
        "bad server",
        (Conditions._require_refusals, "raise BrokenConditions", "BrokenConditions"),
    ],
    "writer: one that was overtaken goes on": [
        "writers",
        (Writer._commit, "raise self._overtaken(draft)", "pass"),
    ],
    "writer: any stamp is its own": ["writers", (Writer._commit, OWN_STAMP, "False")],
    "writer: its own write overtakes it": ["lone writers", (Writer._commit, OWN_STAMP, "True")],
    "thread: its lease guards nothing": [
        "leased threads",
        (Checkpoints.lease, "_journal(thread_id)", "_journal('another')"),
    ],
    "log: pruning forgets what a branch shares": [
        "logs",
        (
            logs.keep_only,
            "_needed(head, section, ",
            "(lambda ends: dict(sorted(ends)))(",
        ),
    ],
    "log: an entry that is taken is acknowledged": [
        "logs",
        (logs.extend, "if again and _lines", "if True or _lines"),
    ],
    "plan: it stays listed under its first query": [
        "plans",
        (Plans.save, "draft.mark(", "draft.head.marks or draft.mark("),
    ],
    "output: a delete leaves no tombstone": [
        "outputs",
        (OutputKind._write_tombstone, "engine.client.put(", "("),
    ],
    "output: a save overlooks the tombstone": [
        "outputs",
        (OutputKind._store, "if there.head else", "if there.head and there.head.size else"),
    ],
    "scope: one that holds only tombstones is listed": [
        "scopes",
        (JournalKind.scope_names, " or self.is_tombstone(entry)", ""),
        (JournalKind.scope_names, " if head.facts or head.has_trash else None", ""),
    ],
    "erase: it reaches scopes with longer names": [
        "erasure",
        (inventory.take, "scope.prefix", "scope.prefix.removesuffix('/')"),
    ],
    "erase: it leaves what its records referenced": [
        "erasure",
        (_Clearing.run, "remover.flush()", ""),
    ],
    "erase: it spares an orphan whose time was rounded up": [
        "erasure",
        (sweep._cutoff, " if min_age else math.inf", ""),
    ],
    "copy: a record of the same length has not changed": [
        "copies",
        (transfer._revision, "view.head.written, ", ""),
    ],
    "copy: it leaves blobs behind": ["copies", (transfer._fill, "_has_blobs(contents)", "False")],
    "hold: what a write replaces is not kept": [
        "holds",
        (kept.keep_outgoing, "keeps_for) is None", "keeps_for) is None or True"),
    ],
    "hold: a kept artifact loses its bytes": [
        "held artifacts",
        (kept._append, "body), row.objects)", "body))"),
    ],
    "hold: a release deletes nothing": [
        "holds",
        (holds._lift, "kept.drop(draft, HOLD)", "False"),
    ],
    "trash: gc deletes what it expires": [
        "trash",
        (Rules.has_trash, "is not None", "is None"),
    ],
    "trash: it is emptied early": ["trash", (Rules.overdue, "if is_over else None", "")],
    "trash: emptying trusts its plan over a hold": [
        "trash, emptied",
        (Rules.protected, "return is_own or", "return is_own and state.exists or"),
    ],
    "trash: a delete leaves it": ["trash", (Draft.delete, "self.section_names()", "()")],
    "trash: it loses its artifacts to the sweep": [
        "trash of artifacts",
        (View.references, "self.section_names()", "self.live_sections()"),
    ],
    "trash: a restore replaces a later record": [
        "trash",
        (
            restoring._check_vacant,
            "draft.exists or (same_id and",
            "(same_id and not draft.exists and",
        ),
    ],
    "trash: a restored record keeps its age": [
        "trash",
        (Draft.finish, AGE, "head.written if self._renewed or not by_user else self.written"),
    ],
    "trash: a restored record is in no listing": [
        "trash of plans",
        (trash.put_back, "draft.mark(entry.marks)", "pass"),
    ],
    "trash: a restored record stays in it": [
        "trash of plans",
        (restoring._in_place, "_take_out(draft, restored)", "pass"),
    ],
    "trash: a listing takes a head with trash for one without": [
        "trash",
        (head._stored_size, "if head.has_trash", "if False"),
    ],
    "trash: checkpoints go back into a later thread": [
        "trash of checkpoints",
        (salvage.put_back, "if draft.exists and", "if False and"),
    ],
    "cancel: the call goes on": ["cancellation", (Call.cancel, "True", "False")],
    "cancel: a commit that was being prepared is sent": [
        "cancellation",
        (publish, "withdrawn() and", "False and"),
    ],
    "cancel: the next call does not wait": [
        "reads after a cancellation",
        (InFlight.settle, "write.settled.wait()", "pass"),
    ],
    "cancel: the lease is not released": [
        "cancelled leases",
        (Turn.leave, "self._call.shielded(", "calls.current().run("),
    ],
}
