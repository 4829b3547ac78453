import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("pytest.importorskip('absent_module')", False),
        ("def test_skipped(): pytest.skip('needs MinIO')", False),
        ("pytest.skip('needs Portia', allow_module_level=True)", True),
    ],
)
def test_only_portia_may_be_skipped(tmp_path, monkeypatch, source, passes):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_a.py").write_text(f"import pytest\n{source}")
    (tmp_path / "test_b.py").write_text("def test_other(): pass")
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.no_skips", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode == 0, "forbids this skip" not in result.stdout) == (passes, passes)
