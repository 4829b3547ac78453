"""What a thread keeps in the conversation of its id: outputs, artifacts and a workspace.

A conversation that has had messages or metadata is a record in its own right, and is left alone.
"""

from contextlib import suppress

from s3store import Archive, HeldError, NotFoundError

_TRUNCATED = "out-"
"""How the id of an output starts, unless a user chose it."""


def delete_results(archive: Archive, id: str) -> None:
    """Delete the tool results that only the thread's messages named. Files and holds stay."""
    with suppress(NotFoundError, HeldError):
        if archive.conversations.get(id).version:
            return
        outputs = [output.id for output in archive.outputs.iter(conversation_id=id)]
        results = [output for output in outputs if output.startswith(_TRUNCATED)]
        has_files = archive.artifacts.list(id) or archive.workspaces.open(id).snapshots()
        if results == outputs and not has_files:
            archive.conversations.delete(id, if_version=0)
            return
        for output in results:
            archive.outputs.delete(output, conversation_id=id)


def copy(archive: Archive, id: str, new_id: str) -> None:
    """Give a thread's copy all that its messages name, unless `new_id` has a conversation."""
    with suppress(NotFoundError):
        if archive.conversations.get(id).version:
            return
        try:
            archive.conversations.get(new_id)
        except NotFoundError:
            archive.conversations.fork(id, new_id)
