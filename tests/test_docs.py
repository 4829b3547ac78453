"""Every `python` block in the manual runs, and every link between its pages leads somewhere."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.tokens import count_words

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
@pytest.mark.slow
def test_code_runs(page, tmp_path, monkeypatch):
    code = "\n\n".join(blocks(page))
    for module in re.findall(r"^(?:from|import) ([\w.]+)", code, re.MULTILINE):
        if module.startswith("s3store.integrations."):
            pytest.importorskip(module, exc_type=ImportError)
        elif not importlib.util.find_spec(module.partition(".")[0]):
            pytest.skip(f"{module} is not installed")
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


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
