"""Replace one head by the next, exactly once, whatever becomes of the replies (invariant 4)."""

from collections.abc import Callable

from s3store.buckets.base import Refused, Transient
from s3store.buckets.client import NO_ANSWER, Client
from s3store.errors import OutcomeUnknownError, S3StoreError, UnavailableError
from s3store.journal import head as heads
from s3store.journal.head import Head
from s3store.journal.latest import Stored
from s3store.names import Address


def publish(
    client: Client,
    address: Address,
    base: Stored,
    head: Head,
    reload: Callable[[], Stored],
    withdrawn: Callable[[], bool] | None = None,
) -> Stored | None:
    """Returns the newest known head if `head` landed, and None if it did not and never can.

    The race that this loop is about:

    1. We send `head`, and no answer comes. It may have landed, or may be on its way.
    2. We send it again, and are refused: by another writer's commit, or by our own first send.
    3. Only the id that the journal records for our sequence number tells which.

    The same bytes go out under the same condition every time, so at most one send can land.
    Once the commit is `withdrawn`, they go out again only to settle a send that is in doubt.
    """
    body = heads.encode(head)
    in_doubt = False
    cause = NO_ANSWER
    try:
        for _ in client.attempts("writes", address.head):
            if withdrawn and withdrawn() and not in_doubt:
                return None
            try:
                return Stored(head, client.swap(address.head, body, base.etag))
            except Refused:
                if not in_doubt:
                    return None
            except Transient as failure:
                in_doubt, cause = in_doubt or failure.sent, str(failure)
            if in_doubt and (current := reload()).head.seq >= head.seq:
                winner = current.head.commit_at(head.seq)
                if winner is not None:
                    return current if winner == head.commit_at(head.seq) else None
                cause = "the journal no longer remembers that commit"
                break
    except S3StoreError as error:
        if not in_doubt:
            raise
        cause = str(error)
    if in_doubt:
        raise OutcomeUnknownError(
            f"A write to the {address} may or may not have landed ({cause}). "
            "Read it before writing the same again."
        )
    raise UnavailableError(
        f"Could not write to the {address} in {client.timeout:g} s ({cause}). "
        "This write was not made; check the endpoint and try again."
    )
