"""`s3store demo`: one process starts a job and is killed; another finishes it."""

import secrets
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from typing import Annotated

import typer

from s3store import Archive, ToolCall, settings
from s3store.cli import _agent
from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import heading, print_json, say
from s3store.cli.search import print_hits

app = new_app()

_MIDWAY = "midway"
_SOUGHT = 'todo.txt "no such file"'


@app.command()
def demo(
    ctx: typer.Context,
    json: Json = False,
    work_on: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Archive a small agent's work, kill it half way, finish in a second process, and search.

    With no URL it uses the folder ./s3store-demo.
    """
    archive = open_archive(ctx, create=True, url=settings.load().url or "s3store-demo")
    if work_on:
        return _work(archive, work_on)

    id = f"demo-{secrets.token_hex(3)}"
    tell: Callable[[str], None] = (lambda line: None) if json else say
    plan = _agent.start(archive, id)
    tell(f"Question: {plan.query}")
    tell(f"Archiving the run {id} in {archive.url}")
    halfway = len(plan.data["steps"]) // 2 + 1
    killed = _supervise(archive, id, tell, kill_in=halfway)
    run = archive.runs.get(id)
    tell(f"  Killed with SIGKILL in step {halfway}.")
    tell(f"  The archive has the run {run.state}, with {run.data['steps_done']} steps done.")
    finished = _supervise(archive, id, tell)
    with (store := archive.stores.open("demo")).transaction(lock=True):
        store.update(runs=store.get("runs", 0) + 1, latest=id)

    report = archive.artifacts.get(id, _agent.REPORT).data.decode()
    hits = archive.search(_SOUGHT, since=plan.created_at, limit=3)
    if json:
        result = {"url": archive.url, "id": id, "state": archive.runs.get(id).state}
        found = {"report": report, "processes": [killed, finished], "hits": hits.items}
        return print_json(result | found)
    for line in ["", *report.splitlines(), ""]:
        say(line)
    program = shlex.join([_program(), *_place(archive)])
    heading("Look around:")
    for command in (
        "runs ls",
        f"runs show {id}",
        f"conversations show {id}",
        f"outputs ls --conversation {id}",
        f"artifacts get {id} {_agent.REPORT}",
        "ui",
    ):
        say(f"  {program} {command}")
    say()
    say(f"What went wrong in step 1? {program} search {shlex.quote(_SOUGHT)}")
    print_hits(hits)
    return None


def _supervise(
    archive: Archive, id: str, tell: Callable[[str], None], kill_in: int | None = None
) -> dict[str, int]:
    """Run the agent in a process that is told only the archive and the run's id."""
    command = [sys.executable, "-P", "-m", "s3store", *_place(archive), "demo", "--work-on", id]
    pipe, begun = subprocess.PIPE, 0
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        assert process.stdin and process.stdout
        tell("")
        tell(f"Process {process.pid} {'starts' if kill_in else 'resumes from the archive'}.")
        try:
            for line in map(bytes.decode, process.stdout):
                if line.strip() != _MIDWAY:
                    tell(line.rstrip())
                elif (begun := begun + 1) == kill_in:
                    break
                else:
                    process.stdin.write(b"\n")
                    process.stdin.flush()
            else:
                if process.wait():
                    raise typer.Exit(1)  # The child has printed its own error.
        finally:
            process.kill()
    return {"pid": process.pid, "status": process.returncode}


def _work(archive: Archive, id: str) -> None:
    def midway() -> None:  # Waiting for a go-ahead puts the kill in the same step every time.
        print(_MIDWAY, flush=True)
        if not sys.stdin.readline():
            raise typer.Exit(1)

    def done(call: ToolCall) -> None:
        outcome = f"failed, so the plan goes on without it ({call.error})"
        result = outcome if call.error else call.output.partition("\n")[0]
        say(f"  {call.step}. {call.tool_name}: {result}")

    _agent.Agent(archive, id).work(midway, done)


def _place(archive: Archive) -> list[str]:
    words = ["--url", archive.url]
    if archive.settings.endpoint_url:
        words += ["--endpoint-url", archive.settings.endpoint_url]
    return words + [word for name in archive.scope_names for word in ("--scope", name)]


def _program() -> str:
    """How to call s3store from the user's shell. Under `make demo` it is not on the PATH."""
    script = shutil.which("s3store", path=sysconfig.get_path("scripts"))
    return "s3store" if script in (None, shutil.which("s3store")) else str(script)
