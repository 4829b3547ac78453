import subprocess
import sys

import pytest

import s3store
from s3store import ArtifactTools
from tests.support.examples import EXAMPLES


@pytest.fixture
def store():
    return s3store.open("memory://", artifact_max_bytes="200 KiB", artifact_max_count=3).artifacts


@pytest.fixture
def tools(store, tmp_path):
    return ArtifactTools(conversation_id="c1", workspace=tmp_path, artifact_store=store)


def test_put_list_and_get(archive, tmp_path):
    (workspace := tmp_path / "work").mkdir()
    (workspace / "in.bin").write_bytes(b"\xff\x00")
    call = ArtifactTools("c1", workspace, archive.artifacts).call
    assert call("artifact_list").structured_output == {"artifacts": []}
    call("artifact_put", {"name": "b.md", "content": "replaced"})
    put = call("artifact_put", {"name": "b.md", "content": "é", "path": "in.bin"})
    assert (put.is_error, put.structured_output) == (False, {"name": "b.md", "size": 2})
    call("artifact_put", {"name": "a/x", "path": "in.bin", "content_type": "image/png"})

    text = {"name": "b.md", "size": 2, "content_type": "text/markdown"}
    image = {"name": "a/x", "size": 2, "content_type": "image/png"}
    listed = call("artifact_list", {})
    assert listed.structured_output == {"artifacts": [image, text]} and "a/x" in listed.output
    assert call("artifact_get", {"name": "b.md"}) == s3store.ToolResult("é", text)
    got = call("artifact_get", {"name": "a/x", "to_path": "new/out.bin"})
    assert got.structured_output == {"name": "a/x", "path": "new/out.bin"}
    assert (workspace / "new/out.bin").read_bytes() == b"\xff\x00"


@pytest.mark.parametrize(
    "tool, arguments, status",
    [
        ("artifact_put", {"name": "../c2/a", "content": ""}, "invalid_name"),
        ("artifact_get", {"name": ""}, "invalid_name"),
        ("artifact_get", {"name": "absent"}, "not_found"),
        ("artifact_put", {"name": "big", "path": "absent"}, "not_found"),
        ("artifact_put", {"name": "big", "content": "x" * (200 * 1024 + 1)}, "too_large"),
        ("artifact_put", {"name": "big", "path": "huge"}, "too_large"),
        ("artifact_put", {"name": "fourth", "content": ""}, "too_many"),
        ("artifact_put", {"name": "big"}, "invalid_arguments"),
        ("artifact_put", {"content": "x"}, "invalid_arguments"),
        ("artifact_put", {"name": "big", "content": {"a": 1}}, "invalid_arguments"),
        ("artifact_put", {"name": "big", "content": "\ud800"}, "invalid_arguments"),
        ("artifact_put", {"name": "a", "content": "", "content_type": "a\nb"}, "invalid_arguments"),
        ("artifact_get", {"name": "secret", "conversation_id": "c2"}, "invalid_arguments"),
        ("artifact_get", '{"name": ', "invalid_arguments"),
        ("artifact_get", ["big"], "invalid_arguments"),
        ("artifact_get", {"name": "secret"}, "not_found"),
        ("artifact_get", {"name": "binary"}, "binary"),
        ("artifact_get", {"name": "big"}, "too_large_to_return"),
        ("artifact_get", {"name": "big", "to_path": "huge/x"}, "write_failed"),
        ("artifact_delete", {"name": "big"}, "unknown_tool"),
    ],
)
def test_a_failure_is_a_result_and_changes_nothing(tools, store, tmp_path, tool, arguments, status):
    for name, data in {"binary": b"\xff", "big": "x" * (100 * 1024 + 1), "third": ""}.items():
        store.put("c1", name, data)
    store.put("c2", "secret", "of another conversation")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**36)  # Sparse, and too large to read.
    before = store.list("c1")
    result = tools.call(tool, arguments)
    assert result.is_error and result.output
    assert result.status == result.structured_output["status"] == status
    assert store.list("c1") == before


@pytest.mark.parametrize("text", ["", "x" * 100 * 1024], ids=["empty", "largest"])
async def test_arguments_as_models_send_them(tools, text):
    await tools.acall("artifact_put", {"name": "a", "content": text, "content_type": None})
    assert tools.call("artifact_get", '{"name": "a", "to_path": ""}').output == text
    assert not tools.call("artifact_list", "").is_error


def test_without_a_workspace_paths_are_unsupported(store):
    call = ArtifactTools("c1", artifact_store=store).call
    assert not call("artifact_put", {"name": "a", "content": "x"}).is_error
    assert call("artifact_put", {"name": "a", "path": "x"}).status == "workspace_unsupported"
    assert call("artifact_get", {"name": "a", "to_path": "x"}).status == "workspace_unsupported"


def test_a_refusing_archive_is_a_failure(tmp_path):
    tools = ArtifactTools("c1", artifact_store=s3store.open(tmp_path, read_only=True))
    result = tools.call("artifact_put", {"name": "a", "content": "x"})
    assert result.status == "failed" and "read_only" in result.output


def test_the_example_runs(tmp_path):
    example = EXAMPLES / "artifact_tools.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "north,120" in done.stdout and "outside the workspace" in done.stdout


@pytest.mark.parametrize(
    "name, data, expected",
    [
        ("ci.yml", b"on: push", "application/yaml"),
        ("plot.png", b"\x89PNG", "image/png"),
        ("notes", "é".encode(), "text/plain"),
        ("dump", b"\xff", "application/octet-stream"),
        ("zeros", b"\0", "application/octet-stream"),
    ],
)
def test_the_content_type_follows_from_the_name(tools, store, tmp_path, name, data, expected):
    (tmp_path / "in").write_bytes(data)
    tools.call("artifact_put", {"name": name, "path": "in"})
    assert store.info("c1", name).content_type == expected


def test_the_model_is_told_a_filename_and_the_name_to_fetch_it_by(tools, store):
    store.put("c1", s3store.Filename("季度报告.md"), "Sales rose.")
    listed = tools.call("artifact_list")
    [info] = listed.structured_output["artifacts"]
    assert info["filename"] == "季度报告.md" and "季度报告.md" in listed.output
    assert tools.call("artifact_get", {"name": info["name"]}).output == "Sales rose."
