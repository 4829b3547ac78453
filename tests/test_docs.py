"""The manual's code runs, and every link between its pages leads somewhere.

A reference page's `python` blocks run as one program. The README and the guides are followed as a
reader would, on MinIO: a `python` block that starts with `# NAME.py` is saved under that name, and
each `$` command of a `console` block is run and must print what the page shows, in which `...`
stands for anything. A `py` or `sh` block is not run.
"""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from uuid import uuid4

import pytest

from tests.support import servers
from tests.support.tokens import count_words

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d": "TIME",
    r"\b[0-9a-f]{8}(-?[0-9a-f]{4}){2}([0-9a-f-]{18})?\b": "ID",
    r"[\d.]+ (Ki)?B\b": "SIZE",
    r"\s+": " ",
}


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


def skip_unless_installed(code):
    for module in re.findall(r"^(?:from|import) ([\w.]+)", code, re.MULTILINE):
        if module.startswith("s3store.integrations."):
            pytest.importorskip(module, exc_type=ImportError)
        elif not importlib.util.find_spec(module.partition(".")[0]):
            pytest.skip(f"{module} is not installed")


def steady(text):
    """The text without what differs from one run to the next."""
    for pattern, word in VARYING.items():
        text = re.sub(pattern, word, text)
    return text.strip()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p not in GUIDES], ids=name)
@pytest.mark.slow
def test_code_runs(page, tmp_path, monkeypatch):
    code = "\n\n".join(blocks(page))
    skip_unless_installed(code)
    if "harnessutils" in code:
        count_words(monkeypatch)
    if "SpanRecorder" in code:
        monkeypatch.delenv("OTEL_SDK_DISABLED")
    (tmp_path / "page.py").write_text(code)
    environment = os.environ | {"S3STORE_URL": str(tmp_path / "archive")}
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", GUIDES, ids=name)
def test_a_guide_can_be_followed(page, tmp_path, minio):
    for code in blocks(page):
        skip_unless_installed(code)
        (tmp_path / re.match(r"# (\w+\.py)", code)[1]).write_text(code)
    # The page's buckets become prefixes in the tests' own, which no other test uses.
    prefix = f"s3://{servers.BUCKET}/{uuid4().hex[:12]}-"
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "S3STORE_ENDPOINT_URL": minio,
    }
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        command = command.replace("s3://", prefix)
        if setting := re.match(r"export (\w+)=(\S+)", command):
            environment[setting[1]] = setting[2]
            continue
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        printed = steady(done.stdout.replace(prefix, "s3://"))
        pattern = ".*".join(re.escape(piece.strip()) for piece in steady(shown).split("..."))
        assert re.fullmatch(pattern, printed), f"{command}\n{done.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
