"""`s3store workspace`."""

from collections import Counter
from functools import partial
from typing import Annotated

import typer

from s3store import Workspace
from s3store.cli._common import Json, delete_each, new_app, open_archive
from s3store.cli._listing import print_list
from s3store.cli._output import members, note, print_json, report, say
from s3store.cli._pipes import argument_text, fetch, uploadable
from s3store.cli._progress import bytes_moved
from s3store.units import format_size

app = new_app("A conversation's tree of files, and its snapshots.")

InWorkspace = Annotated[str, typer.Argument(help="A path within the workspace.")]
Snapshot = Annotated[str | None, typer.Option(metavar="ID", help="A snapshot, if not the latest.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Also leave this out, as .gitignore does."),
]
Glob = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Only paths like this, such as '**/*.py'.")
]


@app.command()
def snapshot(
    ctx: typer.Context,
    conversation: str,
    folder: str,
    ignore: Ignore = None,
    gitignore: Annotated[bool, typer.Option(help="Leave out what .gitignore files name.")] = True,
    base: Annotated[
        str | None, typer.Option(metavar="ID", help="Store only what changed since this snapshot.")
    ] = None,
    json: Json = False,
) -> None:
    """Store a local folder as the workspace's latest snapshot."""
    files = _open(ctx, conversation, create=True)
    with bytes_moved(folder) as advance:
        made = files.snapshot(
            folder, ignore=ignore or (), gitignore=gitignore, base=base, progress=advance
        )
    totals = f"{made.files:,} files, {format_size(made.size)}, {made.changed:,} changed"
    left_out = [item._asdict() for item in made.left_out]
    report(json, members(made) | {"left_out": left_out}, f"Snapshot {made.id}: {totals}.")
    if not json:
        if ignored := Counter(item.reason for item in made.left_out)["ignored"]:
            note(f"Left out (ignored): {ignored:,}, which --json lists.")
        for path, reason in made.left_out:
            if reason != "ignored":
                note(f"Left out ({reason}): {path}")


@app.command()
def restore(
    ctx: typer.Context,
    conversation: str,
    folder: str,
    snapshot: Snapshot = None,
    at: Annotated[
        str | None, typer.Option(metavar="ID", help="The files as they were at this message.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace local files that differ.")
    ] = False,
    delete: Annotated[
        bool, typer.Option("--delete", help="Delete local files that the snapshot lacks.")
    ] = False,
    ignore: Ignore = None,
    json: Json = False,
) -> None:
    """Write a snapshot into a folder."""
    files = _open(ctx, conversation)
    with bytes_moved(folder) as advance:
        done = files.restore(
            folder,
            snapshot,
            at=at,
            overwrite=overwrite,
            delete=delete,
            ignore=ignore or (),
            progress=advance,
        )
    counts = f"{len(done.written):,} written, {len(done.deleted):,} deleted"
    report(json, done, f"Restored the snapshot {done.snapshot.id}: {counts}.")


@app.command()
def log(ctx: typer.Context, conversation: str, json: Json = False) -> None:
    """List the snapshots, oldest first."""
    archive = open_archive(ctx)
    print_list(
        archive,
        f"snapshots of the conversation {conversation}",
        archive.workspaces.open(conversation).snapshots(),
        {
            "id": lambda made: made.id,
            "created": lambda made: made.created_at,
            "files": lambda made: made.files,
            "size": lambda made: format_size(made.size),
            "changed": lambda made: made.changed,
            "message": lambda made: made.message_id,
        },
        json,
    )


@app.command()
def ls(
    ctx: typer.Context,
    conversation: str,
    glob: Glob = None,
    snapshot: Snapshot = None,
    json: Json = False,
) -> None:
    """List the files and links."""
    archive = open_archive(ctx)
    files = archive.workspaces.open(conversation)
    chosen = set(files.glob(argument_text(glob or "**"), snapshot=snapshot))
    print_list(
        archive,
        f"files of the conversation {conversation}",
        [info for info in files.list(recursive=True, snapshot=snapshot) if info.path in chosen],
        {
            "path": lambda info: info.path,
            "size": lambda info: format_size(info.size),
            "updated": lambda info: info.updated_at,
            "kind": lambda info: "program" if info.executable else info.kind,
        },
        json,
    )


@app.command()
def get(
    ctx: typer.Context,
    conversation: str,
    path: InWorkspace,
    file: Annotated[str, typer.Argument(help="A path, or - for stdout.")] = "-",
    snapshot: Snapshot = None,
    json: Json = False,
) -> None:
    """Fetch one file."""
    read = partial(_open(ctx, conversation).read_file, argument_text(path), snapshot=snapshot)
    if info := fetch(ctx, path, read, file, json):
        report(json, info, f"Wrote {file}: {format_size(info.size)}.")


@app.command()
def put(
    ctx: typer.Context,
    conversation: str,
    path: InWorkspace,
    file: Annotated[str, typer.Argument(help="A path, or - for stdin.")],
    executable: Annotated[bool | None, typer.Option(help="By default, as it was before.")] = None,
    json: Json = False,
) -> None:
    """Store one file."""
    archive = open_archive(ctx, create=True)
    files, limit = archive.workspaces.open(conversation), archive.settings.workspace_max_bytes
    with uploadable(file, limit, "workspace_max_bytes") as source, bytes_moved(path) as advance:
        made = files.write_file(
            argument_text(path), source, executable=executable, progress=advance
        )
    report(json, made, f"Stored {path} in the snapshot {made.id}.")


@app.command()
def rm(
    ctx: typer.Context,
    conversation: str,
    paths: list[str],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="Delete folders with all that is in them.")
    ] = False,
    json: Json = False,
) -> None:
    """Delete files. Earlier snapshots keep them until they are pruned."""
    delete = partial(_open(ctx, conversation).delete, recursive=recursive)
    delete_each("path", map(argument_text, paths), delete, json)


@app.command()
def grep(
    ctx: typer.Context,
    conversation: str,
    pattern: str,
    glob: Glob = None,
    ignore_case: Annotated[
        bool, typer.Option("--ignore-case", "-i", help="Match capital and small letters alike.")
    ] = False,
    literal: Annotated[
        bool, typer.Option("--literal", "-F", help="Take the pattern for plain text.")
    ] = False,
    limit: Annotated[int | None, typer.Option(min=0, help="Stop after this many lines.")] = None,
    snapshot: Snapshot = None,
    json: Json = False,
) -> None:
    """Print the lines that match a regular expression."""
    matches = _open(ctx, conversation).grep(
        argument_text(pattern),
        glob=glob,
        ignore_case=ignore_case,
        literal=literal,
        limit=limit,
        snapshot=snapshot,
    )
    if json:
        print_json([match._asdict() for match in matches])
        return
    for match in matches:
        say(f"{match.path}:{match.line}:{match.text.expandtabs()}")


@app.command()
def prune(
    ctx: typer.Context,
    conversation: str,
    keep: Annotated[int | None, typer.Option(min=1, help="Keep this many of the latest.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Keep those younger than this, such as 7d.")
    ] = None,
    json: Json = False,
) -> None:
    """Delete old snapshots for good. The latest always stays."""
    count = _open(ctx, conversation).prune(keep=keep, older_than=older_than)
    report(json, {"pruned": count}, f"Snapshots pruned: {count:,}.")


def _open(ctx: typer.Context, conversation: str, *, create: bool = False) -> Workspace:
    return open_archive(ctx, create=create).workspaces.open(conversation)
