"""A kind that upkeep has never heard of needs only its description."""

import json
import math

import pytest

import s3store
from s3store import names
from s3store.cli import main
from s3store.collections import kinds
from s3store.collections._base import Collection
from s3store.errors import CorruptError
from s3store.journal.blobs import NewBlob
from tests.support.stored import earlier, keys, zero


class Toys(Collection):
    kind = "toys"

    def put(self, id, **facts):
        blob = NewBlob(self._engine.client, lambda: [b"secret"], "text/plain")

        def change(draft):
            objects = blob.attach(draft, "photo")
            draft.facts |= {"created": 1.0, **facts}
            draft["photos"].put("front", json.dumps(blob.fields).encode(), objects)

        self._journal(id).commit(change)

    def facts(self, id):
        return self._journal(id).read(lambda view: view.facts)


class ToyKind(kinds.JournalKind):
    folder, name = "toys", "toy"
    holdable = True
    links = (("plan", "plans"),)

    def slug(self, id):
        return f"toy-{names.slug(id)}"

    def age_limit(self, policy, unfinished):
        return policy.runs

    def trimming(self, policy):
        return kinds.Trimming(
            setting=0,
            due=lambda view: view.facts.get("battery", math.inf),
            apply=lambda draft: int(draft.facts.pop("battery", None) is not None),
            reason=lambda count: "a flat battery",
        )

    def verify(self, view):
        if "broken" in view.facts:
            raise CorruptError(view.address.head, "it is broken")

    def rows(self, pinned):
        yield "toys", {"id": pinned.view.id, "facts": kinds.json_text(pinned.view.facts)}


@pytest.fixture
def archive(monkeypatch, tmp_path):
    monkeypatch.setattr(kinds, "_kinds", dict(kinds._kinds))
    monkeypatch.setattr(names, "JOURNALS", dict(names.JOURNALS))
    kinds.register(ToyKind)
    return s3store.open(tmp_path / "archive").scope("Ann")


def toys(archive):
    return Toys(archive._engine, archive._scope)


def test_it_is_measured_checked_exported_copied_and_erased(archive, tmp_path):
    toys(archive).put("Top", color="red")
    assert s3store.open(archive.url).scopes() == ["Ann"]
    assert [(u.scope, u.collection, u.records, u.objects) for u in archive.du()] == [
        (("Ann",), "toys", 1, 2)
    ]
    assert archive.check(read_data=True).counts == {"toy": 1}
    assert archive.export(tmp_path / "tables").counts == {"toys": 1}
    row = json.loads((tmp_path / "tables/toys/part-00000.jsonl").read_text())
    assert (row["scope"], row["id"], json.loads(row["facts"])["color"]) == (["Ann"], "Top", "red")

    backup = s3store.open("memory://")
    assert archive.copy(backup).counts == {"toy": 1}
    assert (toys(backup).facts("Top")["color"], backup.check(read_data=True).ok) == ("red", True)
    assert keys(backup, "heads/") == [f"heads/toys/toy-{names.slug('Top')}"]
    assert archive.erase().counts == {"toy": 1}
    assert (toys(archive).facts("Top"), keys(archive, archive._scope.prefix + "objects/")) == (
        {},
        [],
    )


def test_its_damage_is_found(archive):
    toys(archive).put("a", broken=True)
    toys(archive).put("b")
    zero(archive, keys(archive, archive._scope.prefix + "objects/toys/toy-b")[0])
    failures = archive.check(read_data=True).failures
    assert [(f.kind, f.id.removeprefix("toy-")) for f in failures] == [("toy", "b"), ("toy", "a")]


def test_it_expires_unless_held_and_keeps_what_it_links_to(archive, capsys):
    with earlier(archive, hours=48):
        for id in ("held", "old"):
            archive.plans.save(s3store.Plan(id=id))
            toys(archive).put(id, plan=id)
    archive.retention.set(runs="1d", plans="1d")
    hold = archive.retention.hold("Toys", "held")
    toys(archive).put("new")
    assert archive.retention.holds() == [hold]
    assert {(i.kind, i.id) for i in archive.gc().items} == {("toy", "old"), ("plan", "old")}
    assert archive.retention.release("toy", "held")
    assert main(["--url", archive.url, "gc"]) == 0
    assert "Moved 1 plan, 1 toy" in capsys.readouterr().out


def test_it_is_trimmed_when_due_and_not_read_before(archive):
    toys(archive).put("a", battery=archive._engine.client.now() + 3600)
    toys(archive).put("b")
    assert archive.gc().items == []
    idle = s3store.open(archive.url).scope("Ann")
    # Two policies, a hold, the root key, notes, and the catalog that the root might have.
    assert (idle.gc().items, idle.stats().reads) == ([], 6)
    with earlier(archive, hours=-2):
        assert [(i.kind, i.id, i.reason) for i in archive.gc().items] == [
            ("toys", "a", "a flat battery")
        ]
    assert "battery" not in toys(archive).facts("a")


def test_the_keys_of_an_unknown_kind_are_left_alone(archive, monkeypatch):
    toys(archive).put("a")
    before = keys(archive)
    monkeypatch.delitem(names.JOURNALS, "toys")
    monkeypatch.delitem(kinds._kinds, "toys")
    assert (archive.gc(min_age="0s").items, archive.erase().items) == ([], [])
    assert [key for key in keys(archive) if "/erased/" not in key] == before


def test_a_folder_has_one_kind(archive):
    with pytest.raises(ValueError, match="already"):
        kinds.register(ToyKind)
