import runpy

import pytest

pytest.importorskip("agents")

from s3store.integrations.openai_agents import _private


@pytest.mark.parametrize(
    "path",
    [
        "session._CompactionSnapshot",
        "session._CompactionSnapshot.tail_id",
        "session._CompactionTail.row_id",
        "session._compaction_tail",
        "SessionABC._take_history_window",
        "SQLiteSession._get_compaction_snapshot",
        "SQLiteSession._pop_item_with_validation",
        "SQLiteSession._validatable_pop",
        "SessionABC._windowed_get_items",
        "OpenAIResponsesCompactionSession._compaction_scope",
    ],
)
def test_a_name_that_the_sdk_drops_is_an_error_at_import(monkeypatch, path):
    runpy.run_path(_private.__file__)
    monkeypatch.delattr(f"agents.memory.{path}")
    with pytest.raises(ImportError, match=rf"{path.rpartition('.')[2]}.*installed openai-agents"):
        runpy.run_path(_private.__file__)
