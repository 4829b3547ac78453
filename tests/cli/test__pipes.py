"""What is put in comes out byte for byte on a pipe."""

import os
import random
import re
import subprocess
import sys

import pytest

from s3store import Filename

PIECES = [
    *("\n", "\r\n", "\r", "\0", "\ufeff", "\x1b[31m", "\x85", "\u2028", " ", "\t", "\\n", '"'),
    *("é", "e\u0301", "季", "🐝", "null", "true", "NaN", "1.10", "1e3", "0", "9" * 30, "0.1"),
    *('{"a":1}', "[1, 2]", '"quoted"'),
]
TEXT = f"\ufeff{''.join(PIECES)}\r\n\n".encode()
BYTES = TEXT + bytes(range(256))
C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0"}  # Python would otherwise read it as UTF-8.


def texts(count):
    draw = random.Random(13)
    return [
        "",
        *PIECES,
        *("".join(draw.choices(PIECES, k=draw.randint(2, 6))) for _ in range(count)),
    ]


def test_any_text_comes_back_from_a_store(cli, folder):
    for text in texts(20):
        assert cli("stores", "set", "s", "k", "-", stdin=text.encode()).status == 0
        assert cli("stores", "get", "s", "k").raw == text.encode()
        if not text.lstrip().startswith(("{", "[", '"')):  # Those arguments are read as JSON.
            assert cli("stores", "set", "s", "argument", text).status == 0
            assert cli("stores", "get", "s", "argument").raw == text.encode()


def test_any_output_comes_back_whole_and_in_ranges_of_lines(cli, folder):
    for text in texts(5):
        folder.outputs.save("o", text := f"{text}\n{text}")
        first, rest = re.fullmatch(rb"(.*?\n)(.*)", text.encode(), re.DOTALL).groups()
        assert cli("outputs", "show", "o").raw == first + rest
        assert cli("outputs", "show", "o", "--lines", "1").raw == first
        assert cli("outputs", "show", "o", "--lines", "2-").raw == rest


@pytest.mark.slow
def test_real_pipes_in_the_c_locale(folder):
    def run(*args, stdin=b"", status=0):
        command, env = [sys.executable, "-m", "s3store", *args], os.environ | C_LOCALE
        done = subprocess.run(command, input=stdin, capture_output=True, env=env)
        assert done.returncode == status, done.stderr
        return done.stdout

    run("artifacts", "put", "c1", "季 é.bin", "-", stdin=BYTES)
    assert run("artifacts", "get", "c1", "季 é.bin") == BYTES
    folder.retention.hold("conversation", "c1")
    folder.artifacts.put("c1", Filename("季 é.bin"), b"replaced")
    [kept] = folder.retention.kept("conversation", "c1")
    assert kept.label == "季 é.bin"
    assert run("retention", "fetch", "conversation", "c1", kept.id) == BYTES

    run("stores", "set", "s", "piped", "-", stdin=TEXT)
    run("stores", "set", "s", "piped", "-", stdin=BYTES, status=2)
    assert run("stores", "get", "s", "piped") == TEXT
    run("stores", "set", "s", "typed", "季\r\n")
    assert folder.stores.open("s")["typed"] == "季\r\n"

    folder.outputs.save("o", TEXT.decode())
    assert run("outputs", "show", "o", "--lines", "1-") == TEXT


def test_a_terminal_gets_a_value_escaped_and_with_a_newline(folder, terminal):
    folder.stores.open("s")["k"] = "\x1b[31mred"
    assert terminal("stores", "get", "s", "k") == (0, "\\x1b[31mred\n")
