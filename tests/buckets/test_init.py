import subprocess
import sys

import pytest

from s3store.buckets import canonical_url
from s3store.errors import ConfigError
from tests.support.buckets import open_bucket


@pytest.mark.parametrize("url", ["s3://b/p", "s3://b/p/", "s3://b//p/", "  S3://b/p\n"])
def test_spellings_of_a_prefix(url):
    assert canonical_url(url) == "s3://b/p"


def test_spellings_of_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "my archive"
    for url in ("my archive/", "~/my archive", path.as_uri(), f"FILE://localhost{path}"):
        assert canonical_url(url) == str(path)


@pytest.mark.parametrize(
    "url",
    [
        *(" ", "s3://", "s3:/b", "s3//b", "s3://b/a//c", "s3://b/../c", "s3://b/a/.", "a\0"),
        *("s3://b/" + "é" * 101, "s3://b--use1-az4--x-s3", "file://host/a", "file://"),
        *("s3://key:secret@b/p", "https://key:secret@host/b"),
    ],
)
def test_bad_urls(url):
    with pytest.raises(ConfigError) as caught:
        canonical_url(url)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["s3://", ""])
def test_an_arn_is_an_access_point_or_an_error_and_never_a_folder(scheme):
    point = "arn:aws:s3:eu-west-1:123456789012:accesspoint/agents"
    assert canonical_url(f"{scheme}{point}/p/") == f"s3://{point}/p"
    for arn in (
        "arn:aws:s3:::bucket",
        "arn:aws:s3::123456789012:accesspoint/mfzwi23gnjvgw.mrap",
        "arn:aws:s3-object-lambda:eu-west-1:123456789012:accesspoint/agents",
    ):
        with pytest.raises(ConfigError, match="alias"):
            canonical_url(scheme + arn)


def test_only_a_named_memory_is_shared():
    assert open_bucket({"url": "memory://"}) is not open_bucket({"url": "memory://"})
    assert open_bucket({"url": "memory://a"}) is open_bucket({"url": "Memory://a/"})


def test_a_folder_is_opened_without_boto3_and_not_created(tmp_path):
    program = (
        "import sys; from tests.support.buckets import open_bucket;"
        "open_bucket({'url': sys.argv[1]}).page(''); assert 'botocore' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "new"], check=True)
    assert not (tmp_path / "new").exists()
