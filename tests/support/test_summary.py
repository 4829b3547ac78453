import subprocess
import sys

import pytest

TESTS = """
import pytest

def test_passes(): pass
def test_package(): pytest.importorskip("absent_b.part")
def test_extra(): pytest.skip("This needs the b extra (absent_c is not installed).")
def test_portia(): pytest.skip("the Portia SDK is not installed")
@pytest.mark.parametrize("n", range(2))
def test_program(n): pytest.skip("needs `git` on PATH")
@pytest.mark.slow
@pytest.mark.parametrize("n", range(3))
def test_slow(n): pass
"""


@pytest.mark.parametrize(
    "workers", [[], pytest.param(["-p", "xdist.plugin", "-n", "2"], marks=pytest.mark.slow)]
)
def test_a_run_ends_with_what_it_left_out(tmp_path, monkeypatch, workers):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_a.py").write_text("import pytest\npytest.importorskip('absent_a')")
    (tmp_path / "test_b.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.summary", *workers]
    printed = subprocess.check_output([*command, "-m", "not slow", tmp_path], text=True)
    assert printed.splitlines()[-5:-1] == [
        "2 tests and 1 whole file: give make EXTRAS=all, to install absent_a, absent_b, absent_c",
        "1 test: Portia needs an environment of its own: see docs/integrations/portia.md",
        "2 tests: needs `git` on PATH",
        "3 slow tests: run make test-slow",
    ]
