import os
import pickle
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from s3store.errors import ConfigError
from s3store.settings import Settings, load


@pytest.fixture(autouse=True)
def nowhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for key in [key for key in os.environ if key.upper().startswith("S3STORE_")]:
        monkeypatch.delenv(key)


def test_each_source_beats_the_next(monkeypatch):
    Path("pyproject.toml").write_text('[tool.s3store]\nurl="d"\nregion="d"\nprofile="d"\ntimeout=4')
    Path("s3store.toml").write_text('url="c"\nregion="c"\nprofile="c"')
    monkeypatch.setenv("S3STORE_URL", "b")
    monkeypatch.setenv("S3STORE_REGION", "b")
    monkeypatch.setenv("S3STORE_PROFILE", " ")
    monkeypatch.setenv("S3STORE_TEST_ANYTHING", "1")
    assert load(url=Path("a"), region=None) == Settings(url="a", region="b", profile="c", timeout=4)


def test_settings_as_people_type_them(monkeypatch):
    text = '\ufeffArtifact-Max-Bytes = "20 mb"\r\nTIMEOUT = "2 min"\r\nlease_wait = "0s"\r\n'
    Path("s3store.toml").write_bytes(text.encode())
    monkeypatch.setenv("s3store_read_only", " Yes\r")
    assert load(lease_seconds=timedelta(minutes=1)) == Settings(
        artifact_max_bytes=20_000_000, timeout=120, lease_wait=0, read_only=True, lease_seconds=60
    )


def test_a_misspelt_setting_is_named_with_the_nearest(monkeypatch):
    with pytest.raises(ConfigError, match=r"'regoin' in the arguments.*mean region\?"):
        load(regoin=None)
    monkeypatch.setenv("S3STORE_READONLY", "1")
    with pytest.raises(ConfigError, match=r"'S3STORE_READONLY'.*mean S3STORE_READ_ONLY\?"):
        load()


@pytest.mark.parametrize("service", ["S3STORE", "S3STORE_UI", "S3STORE_GC_NIGHTLY"])
def test_what_kubernetes_sets_for_a_service_is_no_setting(monkeypatch, service):
    for name, value in {
        "SERVICE_HOST": "10.0.0.11",
        "SERVICE_PORT": "9000",
        "SERVICE_PORT_HTTP": "9000",
        "SERVICE_PORT_HTTP_METRICS": "9001",
        "PORT": "tcp://10.0.0.11:9000",
        "PORT_9000_TCP": "tcp://10.0.0.11:9000",
        "PORT_9000_TCP_ADDR": "10.0.0.11",
        "PORT_9000_TCP_PORT": "9000",
        "PORT_53_UDP_PROTO": "udp",
    }.items():
        monkeypatch.setenv(f"{service}_{name}", value)
    assert load() == Settings()
    for misspelt in ("S3STORE_ENDPOINT_PORT", "S3STORE_HOST", "S3STORE_SERVICE_URL"):
        with monkeypatch.context() as patch, pytest.raises(ConfigError, match=misspelt):
            patch.setenv(misspelt, "9000")
            load()


def test_encryption():
    assert load(encryption="AWS:KMS:DSSE", kms_key_id="k").encryption == "aws:kms:dsse"
    with pytest.raises(ConfigError, match="one of AES256"):
        load(encryption="aes")
    with pytest.raises(ConfigError, match="cannot go with kms_key_id"):
        load(encryption="AES256", kms_key_id="k")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("s3store.toml", b"timout = 1", r"'timout' in s3store.toml.*mean timeout"),
        ("s3store.toml", b"[s3store]\nurl = 'a'", "top level"),
        ("s3store.toml", b"url = 'a'\nURL = 'b'", "disagree"),
        ("s3store.toml", "url = 'a'".encode("utf-16"), "not UTF-8"),
        ("pyproject.toml", b"[project\n", r"pyproject.toml: .*line 1"),
        ("pyproject.toml", b"[tool]\ns3store = 1", "must be a table"),
        ("pyproject.toml", b"[tool.s3store]\ntimeout = -1", r"timeout in \[tool.s3store\]"),
    ],
)
def test_bad_files(file, content, message):
    Path(file).write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        load()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("record_max_bytes", "257 MiB", "at most 256 MiB"),
        ("artifact_max_bytes", "51 GiB", "at most 50 GiB"),
        ("output_max_bytes", 0, "at least 1 B"),
        ("cache_bytes", "1,000 MB", "not a size"),
        ("artifact_max_count", True, "a number"),
        ("lease_seconds", 0, "greater than 0"),
        ("timeout", "nan", "finite"),
        ("timeout", "never", "seconds"),
        ("read_only", "maybe", "boolean"),
        ("endpoint_url", "localhost:9000", "http://"),
        ("url", " ", "at least 1"),
    ],
)
def test_bad_values(name, value, cause):
    with pytest.raises(ConfigError, match=f"^Bad setting {name} in the arguments: .*{cause}.*$"):
        load(**{name: value})


@pytest.mark.parametrize(
    "given",
    [
        {"endpoint_url": "http://ann:hunter2@127.0.0.1"},
        {"url": "s3://key:hunter2/x@bucket"},
        {"artifact_store": "s3://key:hunter2@bucket"},
        {"secret_access_key": "hunter2"},
    ],
)
def test_credentials_are_refused_and_not_echoed(given):
    with pytest.raises(ConfigError, match="AWS profile") as caught:
        load(**given)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize("url", ["s3://bucket/ann@example.com", "file:///a:b@c", "/srv/a@b"])
def test_an_at_sign_elsewhere_is_no_credential(url):
    assert load(url=url).url == url


def test_settings_are_frozen_and_pickle_without_the_environment(monkeypatch):
    settings = load(url="a")
    data = pickle.dumps(settings)
    monkeypatch.setenv("S3STORE_REGION", "elsewhere")
    assert pickle.loads(data) == settings
    with pytest.raises(ValidationError):
        settings.url = "b"
