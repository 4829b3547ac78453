"""Proof that the simulation can fail: take away each safeguard in turn, and see it caught.

    python -m tests.simulation.mutations
    python -m tests.simulation.mutations --only "no fence"

A mutation swaps the code of a function in this process; no file changes. The command fails if
one survives, or if the text that it replaces is no longer in the function.
"""

import argparse
import inspect
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from types import CodeType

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
from tests.simulation.scheduler import Violation
from tests.simulation.world import SeedFailed, run_seeds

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


class NoLongerApplies(Exception):
    pass


@contextmanager
def mutated(edits):
    sources = {}
    for function, old, new in edits:
        function = inspect.unwrap(function)
        source = sources.get(function) or textwrap.dedent(inspect.getsource(function))
        if source.count(old) != 1:
            raise NoLongerApplies(f"{function.__qualname__} has {old!r} {source.count(old)} times")
        sources[function] = source.replace(old, new)
    with ExitStack() as undo:
        for function, source in sources.items():
            module = compile(source, f"<mutated {function.__qualname__}>", "exec")
            [code] = [constant for constant in module.co_consts if isinstance(constant, CodeType)]
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
        yield


def catch(name, seeds):
    """The first seed that fails only with the mutation, and how; None if none does."""
    try:
        with mutated(MUTATIONS[name]):
            run_seeds(range(seeds))
    except SeedFailed as failed:
        if not isinstance(failed.__cause__, Violation):
            raise  # A mutation that merely breaks the code proves nothing.
        run_seeds([failed.seed])
        return failed.seed, str(failed.__cause__).partition("\n")[0]
    return None


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.simulation.mutations", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("--seeds", type=int, default=10_000, help="the most to try on each")
    parser.add_argument("--only", default="", metavar="TEXT", help="those with this in their name")
    arguments = parser.parse_args()
    chosen = [name for name in MUTATIONS if arguments.only in name]
    if not chosen:
        parser.error(f"no mutation has {arguments.only!r} in its name")
    caught = 0
    for name in chosen:
        try:
            found = catch(name, arguments.seeds)
            result = f"seed {found[0]}: {found[1]:.150}" if found else "SURVIVED"
        except NoLongerApplies as error:
            found, result = None, f"NO LONGER APPLIES: {error}"
        caught += found is not None
        print(f"{name}\n    {result}", flush=True)
    print(f"{caught} of {len(chosen)} caught")
    sys.exit(caught < len(chosen))


if __name__ == "__main__":
    main()
