"""The safeguards that `mutate` takes away, one at a time, to show that the simulation can fail."""

from s3store.buckets.client import Client
from s3store.collections._transaction import Transaction
from s3store.collections.artifacts import Artifacts
from s3store.collections.conversations import Conversations
from s3store.journal import blobs, head, listing, sweep
from s3store.journal.compaction import Compaction
from s3store.journal.draft import Draft
from s3store.journal.journal import Journal
from s3store.journal.lease import LeaseBlock
from s3store.journal.publish import publish
from s3store.journal.tenure import admit
from s3store.journal.view import Absences, View
from s3store.upkeep.notes import Standing
from s3store.upkeep.removal import Remover

TOKEN, SAME_TOKEN = "self._runtime.token()", "'0' * 16"
LOOK_UP = "if in_doubt and (current := reload())"
VERDICT = "current if winner == head.commit_at(head.seq) else None"
FORGOTTEN = 'cause = "the journal no longer remembers that commit"'

# The name begins with the number of the invariant. Each edit is a function, a text that occurs
# once in it, and what to put there.
MUTATIONS = {
    "3: commits share one id": [(Journal._land, TOKEN, SAME_TOKEN)],
    "3: tombstones are alike, so an ETag comes back": [
        (head.tombstone, "head.seq, head.epoch, head.commits[-_ID:]", "0, head.epoch, ''")
    ],
    "3: a tombstone forgets the versions": [(head.tombstone, ", top=head.top, floor=head.top", "")],
    "3: a delete under a lease forgets the versions": [
        (Draft.delete, ", floor=self._next.top", "")
    ],
    "3: an artifact's delete forgets its version": [(Artifacts.delete, "draft.retire", "id")],
    "4: a send takes the present ETag": [(publish, "base.etag", "reload().etag")],
    "4: a 412 after a lost reply is a plain loss": [
        (publish, "Refused:\n                if not in_doubt", "Refused:\n                if True")
    ],
    "4: a refused connection ends the doubt": [
        (publish, "in_doubt or failure.sent", "failure.sent")
    ],
    "4: a send that has not landed yet never will": [
        (publish, LOOK_UP, f"if reload().head.seq < head.seq: return None\n            {LOOK_UP}")
    ],
    "4: any commit at our number is ours": [(publish, VERDICT, "current")],
    "4: no commit at our number is ours": [(publish, VERDICT, "None")],
    "4: a forgotten commit was ours": [(publish, FORGOTTEN, "return current")],
    "4: a forgotten commit was another's": [(publish, FORGOTTEN, "return None")],
    "4: running out of time means not written": [(publish, "if in_doubt:", "if False:")],
    "4: an error while in doubt means not written": [
        (publish, "error:\n        if not in_doubt", "error:\n        if True")
    ],
    "4: an interrupted group was not written": [
        (Journal._verdict, "return OutcomeUnknownError(", "return UnavailableError(")
    ],
    "5: a refusal rests on the cache": [(Journal._commit, "elif fresh", "elif True")],
    "5: the changes of a group do not see each other": [
        (Journal._apply, "Draft(head,", "Draft(start,")
    ],
    "5: a version is not checked on a rebase": [
        (Conversations._write, "prepared = ", "first = iter([if_version]); prepared = "),
        (Conversations._write, "_advance(draft, if_version)", "_advance(draft, next(first, None))"),
    ],
    "5: the count limit is not checked on a rebase": [
        (Artifacts._put, "blob = ", "first = iter([True]); blob = "),
        (Artifacts._put, "if old is None", "if next(first, False) and old is None"),
    ],
    "5: a transaction's reads are not checked": [
        (Transaction._replay, "!= result:", "!= result and False:")
    ],
    "5: a delete ignores a hold": [(Draft.check_not_held, "if self.hold", "if False")],
    "5: expiry trusts its plan's age": [
        (Remover.record, "why(view) if", "(not view.head.hold and 'planned') if")
    ],
    "5: expiry ignores a lease": [
        (Standing.of.__func__, "head.lease.expires", "0.0"),
        (Remover.record, "journal.commit", "journal.maintain"),
    ],
    "6: a blob's name is used again": [(Journal._upload, TOKEN, SAME_TOKEN)],
    "6: a segment's name is used again": [(Compaction._write, TOKEN, SAME_TOKEN)],
    "6: a commit does not wait for its uploads": [
        (
            Draft._set_marks,
            'self.store.client.put(key, b"")',
            "self.store.client.runtime.start(lambda: self.store.client.put(key, b''))",
        )
    ],
    "6: a fork shares its source's blobs": [
        (blobs.adopt, "rows = list(rows)", "return list(rows)")
    ],
    "6: the loser of a race deletes what it dropped": [
        (Journal._land, "_discard(compaction.written)", "_discard(compaction.dropped)")
    ],
    "6: a writer in doubt deletes its uploads": [
        (Journal.maintain, "not isinstance(request.error, OutcomeUnknownError)", "True")
    ],
    "6: the first 404 is damage": [(Absences.judged, "missing.key in self._missed", "True")],
    "6: a fork's target judges its source's 404": [(Journal._apply, "only=draft", "")],
    "6: a marker counts without its head": [
        (listing.marked, "names.stem(mark) == prefix + place", "view.facts")
    ],
    "7: no fence": [(sweep.execute, "draft.fence()", "pass")],
    "7: no fence on a missing head": [
        (sweep.execute, "draft.fence()", "draft.head.seq and draft.fence()")
    ],
    "7: a commit takes uploads of any epoch": [
        (Journal._apply, "base.epoch", "0"),
        (Draft.fence, "self._epoch + 1", "self.head.epoch + 1"),
    ],
    "7: a tombstone forgets the epoch": [(head.tombstone, "head.epoch", "0")],
    "7: the sweep trusts the head from before its fence": [
        (sweep.execute, "journal.read(lambda view: _unreferenced(view, listed))", "planned.garbage")
    ],
    "7: the sweep lists after its fence": [
        (sweep.execute, "(view, listed)", "(view, [*journal.engine.client.objects('')])")
    ],
    "7: the sweep overlooks markers": [(View.references, ", *self.head.marks.values()", "")],
    "7: the sweep leaves deleted rows": [(sweep.execute, "draft.wants_purge =", "_ =")],
    "7: the sweep leaves unfinished uploads": [
        (sweep.abandoned_uploads, "u.started <= cutoff", "False")
    ],
    "8: a holder's token is not checked": [(admit, "lease.token != tenure.token or ", "")],
    "8: a holder writes once its lease is gone": [
        (
            admit,
            "lease is None or lease.token != tenure.token or left <= 0",
            "lease and lease.token != tenure.token",
        )
    ],
    "8: others ignore a lease": [(admit, "elif lease and left > 0", "elif False")],
    "8: a write leaves a lapsed lease in place": [(admit, "draft.lease = None", "pass")],
    "8: taking a lease ignores its holder": [(LeaseBlock._take, "admit(draft, None)", "pass")],
    "8: a lease is not renewed": [(LeaseBlock._renew, "if draft.lease:", "if False:")],
    "8: a renewal takes a lost lease back": [
        (LeaseBlock._renew, "self.check(draft)", "draft.lease or self._take(draft)")
    ],
    "8: a release frees anyone's lease": [(LeaseBlock._release, "self._is_mine(draft)", "True")],
    "8: a transaction commits without its lock": [(Transaction._commit, "lease.check(draft)", "")],
    "8: a transaction keeps its lock": [(Transaction._commit, "draft.lease = None", "")],
    "11: the server is trusted unchecked": [(Client.verify, "raise ConfigError", "ConfigError")],
}
