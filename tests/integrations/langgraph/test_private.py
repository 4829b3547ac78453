import re
import runpy
from importlib.machinery import SourceFileLoader
from pathlib import Path

import pytest

pytest.importorskip("langgraph")

from langgraph._internal import _constants
from langgraph.runtime import Runtime

from s3store.integrations.langgraph import _private


def test_a_renamed_constant_is_an_error_at_import(monkeypatch):
    monkeypatch.delattr(_constants, "CONFIG_KEY_RUNTIME")
    with pytest.raises(ImportError, match=r"relies on .*CONFIG_KEY_RUNTIME"):
        runpy.run_path(_private.__file__)


def test_a_renamed_variable_is_too(monkeypatch):
    def get_code(loader, name):
        source = loader.get_source(name).replace("aperform_superstep", "step")
        return compile(source, name, "exec")

    monkeypatch.setattr(SourceFileLoader, "get_code", get_code)
    with pytest.raises(ImportError, match=r"aperform_superstep' of Pregel\.abulk_update_state"):
        runpy.run_path(_private.__file__)


def test_so_is_a_control_that_subgraphs_do_not_inherit(monkeypatch):
    monkeypatch.setattr(Runtime, "merge", lambda self, other: other)
    with pytest.raises(ImportError, match=r"Runtime\.control"):
        runpy.run_path(_private.__file__)


def test_no_other_module_of_the_saver_uses_a_private_name():
    private = re.compile(r"__pregel|from langgraph\S*\._|from langgraph.* import .*\b_\w")
    folder = Path(_private.__file__).parent
    modules = [folder / "saver.py", *folder.glob("_*.py")]
    assert {m.name for m in modules if private.search(m.read_text("utf-8"))} <= {"_private.py"}
