import io
from datetime import timedelta

import pytest

import s3store
from s3store.collections.tables import TABLES
from tests.upkeep.conftest import World

pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def world():
    world = World()
    world.archive.scope("ann").conversations.extend("c", ["old"] * 300)
    world.archive.runs.upsert("r", tool_calls=[s3store.ToolCall(tool_name="look")])
    return world


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_it_has_the_tables_of_sql_also_the_empty_ones(world, tmp_path):
    world.archive.index()
    world.archive.scope("bob").conversations.append("c", "new")
    report = world.open(read_only=True).export(tmp_path, format="parquet")
    assert report.counts == {"conversations": 2, "messages": 301, "runs": 1, "tool_calls": 1}
    assert report.bytes == sum((tmp_path / name).stat().st_size for name in files(tmp_path))
    assert files(tmp_path) == ["_SUCCESS", *(f"{t}/part-00000.parquet" for t in sorted(TABLES))]
    for name in TABLES:
        exported, queried = pq.read_table(tmp_path / name), world.archive.sql(f"from {name}")
        assert exported.column_names == queried.columns
        assert exported.to_pylist() == queried.arrow().to_pylist()


def test_since_leaves_out_earlier_rows_of_the_same_record(world, tmp_path):
    world.wait(3)
    (ann := world.archive.scope("ann")).conversations.append("c", "new")
    world.archive.scope("bob").conversations.append("c", "not hers")
    report = ann.export(tmp_path, format="parquet", since=timedelta(days=1))
    assert report.counts == {"conversations": 1, "messages": 1}
    assert pq.read_table(tmp_path / "messages")["text"].to_pylist() == ["new"]


def test_a_large_table_has_several_files(world, tmp_path, monkeypatch):
    monkeypatch.setattr("s3store.catalog.exporting.GROUP_BYTES", 1)
    monkeypatch.setattr("s3store.catalog.exporting.FILE_BYTES", 100)
    world.archive.index()
    world.archive.conversations.append("c", "new")
    assert world.archive.export(tmp_path, format="parquet").counts["messages"] == 301
    assert len(files(tmp_path / "messages")) == 2
    assert pq.read_table(tmp_path / "messages").num_rows == 301


def test_it_starts_again_if_the_catalog_changes_and_leaves_nothing_if_it_fails(world, tmp_path):
    def rebuild():
        world.archive.index(rebuild=True)
        world.archive.close()

    def kill():
        raise world.Killed

    world.archive.index()
    with pytest.raises(world.Killed):
        world.racing("read", "objects/catalogs/", kill, skip=4).export(tmp_path, format="parquet")
    assert not any(tmp_path.iterdir())
    world.racing("read", "objects/catalogs/", rebuild, skip=4).export(tmp_path, format="parquet")
    assert pq.read_table(tmp_path / "messages").num_rows == 300


def test_a_damaged_record_is_reported_and_the_rest_is_written(world, tmp_path):
    key = world.damage("heads/runs/")
    report = world.open().export(tmp_path, format="parquet")
    assert ([f.key for f in report.failures], report.counts["messages"]) == ([key], 300)


def test_it_goes_to_an_empty_prefix(s3_options):
    s3store.open(**s3_options).conversations.append("c", "hello")
    reader, lake = s3store.open(**s3_options, read_only=True), f"{s3_options['url']}-lake/today"
    assert reader.export(lake, format="parquet").counts == {"conversations": 1, "messages": 1}
    client = s3store.open(**s3_options | {"url": lake})._engine.client
    sizes = {entry.key: entry.size for entry in client.objects("")}
    assert sizes.keys() == {"_SUCCESS", *(f"{table}/part-00000.parquet" for table in TABLES)}
    data = client.read(key := "messages/part-00000.parquet", 0, sizes[key])
    assert pq.read_table(io.BytesIO(data))["text"].to_pylist() == ["hello"]
    for taken in (lake, s3_options["url"]):
        with pytest.raises(s3store.InvalidValueError, match="not an empty prefix"):
            reader.export(taken, format="parquet")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "csv"}, "not a format"),
        ({"since": "7d"}, "parquet takes since"),
        ({"format": "parquet", "history": True}, "jsonl takes history"),
        ({"format": "parquet", "since": "soon"}, "soon"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(world, tmp_path, options, words):
    with pytest.raises(s3store.InvalidValueError, match=words):
        world.archive.export(tmp_path, **options)
    assert not files(tmp_path)
