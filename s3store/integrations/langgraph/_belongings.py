"""What a thread keeps in the conversation of its id: outputs, artifacts and a workspace.

A conversation that has had messages or metadata is a record in its own right, and is left alone.
"""

from contextlib import suppress

from s3store import Archive, HeldError, NotFoundError
from s3store.collections.outputs import is_minted


def delete_results(archive: Archive, id: str) -> None:
    """Delete the outputs that truncation made for the thread's messages.

    Files stay, and so do outputs that a user named, and anything on hold. If nothing would stay,
    the conversation itself is deleted.
    """
    with suppress(NotFoundError, HeldError):
        if archive.conversations.get(id).version:
            return
        outputs = [output.id for output in archive.outputs.iter(conversation_id=id)]
        results = [*filter(is_minted, outputs)]
        has_files = archive.artifacts.list(id) or archive.workspaces.open(id).snapshots()
        if results == outputs and not has_files:
            archive.conversations.delete(id, if_version=0)
            return
        for output in results:
            archive.outputs.delete(output, conversation_id=id)


def copy(archive: Archive, id: str, new_id: str) -> None:
    """Give a thread's copy the outputs and the files too, unless `new_id` has a conversation."""
    with suppress(NotFoundError):
        if archive.conversations.get(id).version:
            return
        try:
            archive.conversations.get(new_id)
        except NotFoundError:
            archive.conversations.fork(id, new_id)
