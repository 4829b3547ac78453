import pytest

import s3store
from s3store import ConflictError, InvalidValueError, NotFoundError, Plan
from tests.support.stored import keys


def test_save_find_and_delete(archive, options):
    plans = archive.plans
    first = plans.save(Plan(id="z", query="Summarise Q3", data={"steps": (1, 2)}))
    plans.save(Plan(id="a", query="Summarise Q3"))
    plans.save(Plan(id="other", query="summarise q3"))
    cold = s3store.open(**options).plans
    assert cold.get("z") == first
    assert [plan.id for plan in cold.find(query="Summarise Q3")] == ["z", "a"]
    assert [plan.id for plan in cold.list()] == ["other", "a", "z"]
    changed = plans.save(first.model_copy(update={"query": "Q4"}))
    assert (changed.created_at, cold.find("Q4")) == (first.created_at, [changed])
    plans.delete("a")
    assert cold.find("Summarise Q3") == []
    with pytest.raises(NotFoundError):
        cold.get("a")
    assert len(keys(archive, "marks/")) == 2


def test_if_version_locks(archive):
    archive.plans.save(Plan(id="p"), if_version=0)
    with pytest.raises(ConflictError):
        archive.plans.save(Plan(id="p"), if_version=0)


@pytest.mark.parametrize("update", [{"query": 5}, {"qeury": "x"}, {"data": object()}])
def test_a_model_is_validated_again(update):
    with pytest.raises(InvalidValueError, match=next(iter(update))):
        s3store.open("memory://").plans.save(Plan(id="p").model_copy(update=update))
