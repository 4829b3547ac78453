import pytest

import s3store
from s3store import ArtifactTools

PUT = ("artifact_put", {"name": "a", "content": "x"})
THEIRS = """
from types import SimpleNamespace

class Store:
    def __init__(self):
        self.files = {}
    def put(self, conversation_id, name, data, content_type):
        self.files[conversation_id, name] = SimpleNamespace(
            name=name, data=data, size=len(data), content_type=content_type
        )
    def get(self, conversation_id, name):
        return self.files[conversation_id, name]
    def list(self, conversation_id):
        raise RuntimeError("down")
    def delete(self, conversation_id, name):
        del self.files[conversation_id, name]
"""


def test_the_argument_beats_the_setting_which_beats_the_url(tmp_path, monkeypatch):
    monkeypatch.setenv("S3STORE_URL", str(tmp_path / "url"))
    ArtifactTools("by-url").call(*PUT)
    monkeypatch.setenv("S3STORE_ARTIFACT_STORE", str(tmp_path / "setting"))
    ArtifactTools("by-setting").call(*PUT)
    ArtifactTools("by-argument", artifact_store=tmp_path / "argument").call(*PUT)
    for way in ("url", "setting", "argument"):
        assert [c.id for c in s3store.open(tmp_path / way).conversations.list()] == [f"by-{way}"]


def test_someone_elses_store(tmp_path, monkeypatch):
    (tmp_path / "their_artifacts.py").write_text(THEIRS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("S3STORE_ARTIFACT_STORE", "their_artifacts:Store")
    tools = ArtifactTools("c1")
    tools.call(*PUT)
    assert tools.call("artifact_put", {"name": "../b", "content": ""}).status == "invalid_name"
    assert [*tools.artifact_store.files] == [("c1", "a")]
    assert tools.call("artifact_get", {"name": "a"}).output == "x"
    assert tools.call("artifact_get", {"name": "b"}).status == "not_found"
    assert tools.call("artifact_list").status == "failed"


@pytest.mark.parametrize(
    "backend, cause",
    [
        ("absent.module:make", "No module named"),
        ("json:absent", "no attribute"),
        ("builtins:dict", "not an artifact store"),
        ("gc:enable", "returned nothing"),
        (None, "No archive is named"),
    ],
)
def test_a_bad_backend_is_refused_at_once(backend, cause):
    with pytest.raises(s3store.ConfigError, match=cause):
        ArtifactTools("c1", artifact_store=backend)
