import re
import subprocess
import sys
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import s3store
from s3store import Filename, filenames

TYPES = {
    "ci.yaml": "application/yaml",
    "CI.YML": "application/yaml",
    "pyproject.toml": "application/toml",
    "README.md": "text/markdown",
    "events.jsonl": "application/jsonl",
    "events.ndjson": "application/x-ndjson",
    "src/app.ts": "text/typescript",
    "app.mts": "text/typescript",
    "main.rs": "text/x-rust",
    "main.py": "text/x-python",
    "main.go": "text/x-go",
    "site.scss": "text/x-scss",
    "build.err": "text/plain",
    "build.log": "text/plain",
    "build.log.12": "text/plain",
    "fix.diff": "text/x-diff",
    "fix.patch": "text/x-diff",
    "a/Dockerfile": "text/x-dockerfile",
    "Makefile": "text/x-makefile",
    ".gitignore": "text/plain",
    "季度报告.pdf": "application/pdf",
    "why? #1.png": "image/png",
    "data.csv.gz": "application/gzip",
    "png": filenames.BINARY,
    "a.png/b": filenames.BINARY,
    "a.unheard": filenames.BINARY,
}
ODD = st.text(st.characters() | st.sampled_from('./\\"\r\n;% \udcff\u202e\u2025'), max_size=300)


@pytest.mark.parametrize("filename", TYPES)
def test_content_types(filename):
    assert filenames.content_type(filename) == TYPES[filename]


def test_the_table_of_types_is_not_imported_until_it_is_needed():
    program = "import s3store, sys; sys.exit('content_types' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@settings(derandomize=True, database=None, deadline=None)
@given(ODD.filter(bool))
def test_any_filename_has_a_valid_name_a_safe_file_and_a_safe_header(filename):
    name, saved = filenames.artifact_name(Filename(filename)), filenames.saved_as(filename)
    assert (
        s3store.valid_name(name) and filenames.filename_of(name, {"filename": filename}) == filename
    )
    assert saved not in ("", ".", "..") and not re.search(r"[/\\\x00-\x1f]", saved)
    assert len(saved.encode()) <= 255
    header = r"""attachment; filename="([\w.-]+)"(?:; filename\*=UTF-8''([\w.~%-]+))?"""
    plain, exact = re.fullmatch(header, filenames.content_disposition(filename), re.ASCII).groups()
    assert unquote(exact or plain) == saved


def test_a_filename_has_the_name_that_release_0_1_0_gave_it_for_adk():
    name = filenames.artifact_name(Filename("my résumé.txt"))
    assert name == "_/d3e4b9eeb68bc9d94e1b631198ccb009/my_r_sum_.txt"
