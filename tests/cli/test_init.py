import importlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import s3store
from s3store.cli import COMMANDS

PROGRAM = [sys.executable, "-m", "s3store"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_is_documented(cli, name):
    result = cli(name, "--help")
    assert result.status == 0 and result.out.startswith(f"Usage: s3store {name} ")
    assert f" {name} " in cli("--help").out
    assert f"`{name}" in (Path(__file__).parents[2] / "docs/cli.md").read_text()


@pytest.mark.parametrize(
    "args, cause",
    [
        (["rnus"], "Did you mean runs?"),
        (["runs", "list"], "No such command"),
        (["runs"], "Missing command"),
        (["runs", "show"], "Missing argument"),
        (["runs", "show", ""], "must be 1 to 512 bytes"),
        (["runs", "ls", "--url", "x"], "goes first"),
        (["runs", "ls", "--limit", "0"], "--limit"),
        (["runs", "ls", "--state", "broken"], "is not a state"),
        (["runs", "ls", "--since", "12"], "needs a unit"),
        (["runs", "ls", "--cursor", "?"], "cursor"),
        (["runs", "ls", "--all", "--limit", "3"], "neither"),
        (["runs", "ls", "--\x1b[2J"], r"\x1b[2"),
    ],
)
def test_a_wrong_call_is_two_lines_at_most_and_status_2(cli, folder, args, cause):
    result = cli(*args)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err and len(result.err.splitlines()) <= 2


def test_no_command_shows_the_help(cli):
    result = cli()
    assert result.status == 2 and "Commands:" in result.err
    assert cli("--version").out.startswith("s3store 0.")


def test_a_failure_is_one_line_and_status_1(cli, folder):
    assert cli("runs", "show", "r9") == (1, b"", "Error: There is no run 'r9'.\n")


def test_a_bad_setting_is_named(cli, folder, monkeypatch):
    monkeypatch.setenv("S3STORE_TIMEOT", "3")
    result = cli("runs", "ls")
    assert result.status == 1 and "Did you mean S3STORE_TIMEOUT?" in result.err


def test_a_listing_loads_only_what_it_needs(folder):
    folder.runs.save(s3store.Run(id="r1"))
    code = "import sys, s3store.cli as c; c.main(['runs', 'ls']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "r1" in out and "s3store.cli.runs" in out
    unneeded = {"boto3", "botocore", "rich", "mcp", "s3store.tools", "s3store.cli.plans"}
    assert unneeded.isdisjoint(out.split())


@pytest.mark.parametrize("lines", [1, 200_000])
def test_a_broken_pipe_is_quiet(folder, lines):
    folder.outputs.save("o1", "a line\n" * lines)
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    command = [*PROGRAM, "outputs", "show", "o1"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=env)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_one_line(folder):
    folder.runs.save(s3store.Run(id="r1"))
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*PROGRAM, "runs", "ls"], stdout=full, stderr=subprocess.PIPE, env=env
        )
    assert (done.returncode, done.stderr) == (1, b"Error: No space left on device.\n")


def test_ctrl_c_is_quiet_and_stores_nothing(folder, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [*PROGRAM, "artifacts", "put", "c1", "a", pipe]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=_hear_ctrl_c) as process:
        with pipe.open("wb"):  # Opens once the command reads.
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert folder.artifacts.list("c1") == []


def _hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits it ignored.


def test_options_before_the_command_take_any_letter_case(cli, folder, tmp_path):
    words = "--URL", tmp_path / "Other", "--Scope", "Ann", " Stores", "SET", "S", "K", "V", "--JSON"
    assert cli(*words).json == {"store": "S", "key": "K"}
    assert dict(s3store.open(tmp_path / "Other").scope("Ann").stores.open("S")) == {"K": "V"}


def test_the_manual_has_each_command_with_its_options():
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|(.*)", page.partition("## The demo")[0], re.MULTILINE)
    for group in COMMANDS.keys() - {"demo"}:
        top = typer.main.get_command(importlib.import_module(f"s3store.cli.{group}").app)
        for verb, command in getattr(top, "commands", {"": top}).items():
            name = f"{group} {verb}".strip()
            text = " ".join("".join(row) for row in rows if re.search(f"`{name}[ `]", row[0]))
            written = re.findall(r"--[a-z-]+", text.replace("paging", "--limit --cursor --all"))
            spelt = (option.secondary_opts or option.opts for option in command.params)
            real = {word for words in spelt for word in words if word[:2] == "--"}
            assert text and set(written) == real - {"--json"}, name
