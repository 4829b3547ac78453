import importlib

import pytest

pytest.importorskip("portia", reason="the Portia SDK is not installed")

from portia import Portia
from portia.builder.sub_plan_step import SubPlanStep

from s3store.integrations.portia import _private


@pytest.mark.parametrize("name", ["resume_builder_plan", "wait_for_ready", "sub_portia"])
def test_a_rename_is_a_clear_error_at_import(monkeypatch, name):
    if name == "sub_portia":
        monkeypatch.delitem(SubPlanStep.model_fields, name)
    else:
        monkeypatch.delattr(Portia, name)
    with pytest.raises(ImportError, match=f"relies on .*{name}"):
        importlib.reload(_private)
