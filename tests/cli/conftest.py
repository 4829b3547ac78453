"""Ways to call the command: in this process, in another, and on a terminal."""

import errno
import io
import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

import s3store
from s3store.cli import main


class Result(NamedTuple):
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def column(self):
        """The first column of a table."""
        return [line.split()[0] for line in self.out.splitlines()[1:]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The empty archive that S3STORE_URL names."""
    path = tmp_path / "archive"
    path.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("S3STORE_URL", str(path))
    monkeypatch.setenv("COLUMNS", "100")
    with s3store.open() as archive:
        yield archive


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    def run(*args, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([str(arg) for arg in args])
        out, err = capsysbinary.readouterr()
        return Result(status, out, err.decode())

    return run


@pytest.fixture
def place():
    """Turns keywords for `s3store.open` into the command's options."""

    def words(options):
        endpoint = options.get("endpoint_url")
        return ["--url", options["url"], *(["--endpoint-url", endpoint] if endpoint else [])]

    return words


@pytest.fixture
def terminal():
    """Runs the command on a pseudo-terminal, and gives its status and all that it sent there."""
    pty = pytest.importorskip("pty")

    def run(*args, **environment):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "s3store", *map(str, args)]
        env = os.environ | {"TERM": "xterm", "NO_COLOR": "1"} | environment
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process:
            os.close(theirs)
            shown = b""
            try:
                while chunk := os.read(ours, 65536):
                    shown += chunk
            except OSError as error:  # How Linux says that the other end has closed.
                assert error.errno == errno.EIO
            os.close(ours)
        return process.returncode, shown.decode().replace("\r\n", "\n")

    return run
