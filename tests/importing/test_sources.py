import pytest

from s3store import ConfigError, InvalidValueError
from s3store.importing import Location
from s3store.importing.sources import without_secrets


@pytest.mark.parametrize(
    "typed",
    [
        "a b.db",
        " ./a b.db ",
        "~/a b.db",
        "sqlite:///a b.db",
        "SQLite:///{}/a%20b.db?mode=ro",
        "sqlite://{}/a b.db",
        "sqlite+aiosqlite:///a b.db",
        "file://{}/a%20b.db",
        "sqlite://a b.db",
    ],
)
def test_a_file_as_people_type_it(typed, tmp_path, monkeypatch):
    (tmp_path / "a b.db").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Location.parse(typed.format(tmp_path)) == ("file", str(tmp_path / "a b.db"))


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("postgres://u@h/d", ("postgresql", "postgresql://u@h/d")),
        ("postgresql+asyncpg://u@h/d", ("postgresql", "postgresql://u@h/d")),
        ("host=h dbname=d", ("postgresql", "host=h dbname=d")),
        ("S3://bucket/a/", ("s3", "bucket/a")),
    ],
)
def test_a_server_as_people_type_it(typed, found):
    assert Location.parse(typed) == found


@pytest.mark.parametrize(
    "typed", ["", "sqlite://", "mysql://h/d", "s3:/b", "postgres//h", "s3://a:b@c"]
)
def test_a_malformed_source_is_refused(typed):
    with pytest.raises(InvalidValueError, match="Give a path"):
        Location.parse(typed)


def test_an_absent_file_is_refused_and_not_created(tmp_path):
    with pytest.raises(ConfigError, match="no file or folder"):
        Location.parse(f"sqlite:///{tmp_path}/typo.db")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "message", "shown"),
    [
        ("postgresql://u:pa@ss@h/d", "no host 'ss@h'", "no host '***@h'"),
        ("postgresql://u:pa/ss@h/d", 'bad port "pa"', 'bad port "***"'),
        ("postgresql://u:p%zz@h/d", 'bad token "p%zz"', 'bad token "***"'),
        ("postgresql://h/d?password=pw&a=b", "bad pw", "bad ***"),
        ("host=h password='two words'", "after words", "after ***"),
        ("u:pw@h/d", "no file /u:pw@h/d", "no file /u:***@h/d"),
        ("postgresql://u@h:5432/d", "u at 5432", "u at 5432"),
        (object(), "at redis://u:pw@h failed", "at redis://u:***@h failed"),
    ],
    ids=range(8),
)
def test_no_piece_of_a_password_is_shown(source, message, shown):
    assert without_secrets(message, source) == shown
