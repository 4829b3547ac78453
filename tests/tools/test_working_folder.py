import os

import pytest

import s3store
from s3store.tools.working_folder import WorkingFolder


@pytest.fixture
def root(tmp_path):
    """A workspace, beside a folder whose name starts with its own."""
    root, beside = tmp_path / "work", tmp_path / "work-not"
    (root / "sub").mkdir(parents=True)
    beside.mkdir()
    (beside / "file").write_text("outside")
    (root / "sub/file").write_text("inside")
    (root / "to-file").symlink_to(beside / "file")
    (root / "to-folder").symlink_to(beside)
    (root / "dangling").symlink_to(beside / "new")
    (root / "loop").symlink_to("loop")
    (root / "alias").symlink_to("sub")
    os.mkfifo(root / "pipe")
    return root


def outside(root):
    return {path.name: path.read_text() for path in (root.parent / "work-not").iterdir()}


@pytest.mark.parametrize(
    "path",
    [
        "../work-not/file",
        "sub/../../work-not/file",
        "{root}-not/file",
        "to-file",
        "to-folder/file",
        "to-folder/new/file",
        "dangling",
        "loop/../to-file",
        "loop/../to-folder/file",
        ".",
        "sub",
        "new/",
        "pipe",
        "a\0b",
        "\ud800",
    ],
)
def test_a_path_cannot_leave_the_workspace_or_name_a_special_file(root, path):
    tools = s3store.ArtifactTools("c1", root, "memory://")
    tools.call("artifact_put", {"name": "a", "content": "kept"})
    path, before = path.format(root=root), set(root.rglob("*"))
    assert tools.call("artifact_put", {"name": "a", "path": path}).is_error
    assert tools.call("artifact_get", {"name": "a", "to_path": path}).is_error
    assert tools.call("artifact_get", {"name": "a"}).output == "kept"
    assert outside(root) == {"file": "outside"} and set(root.rglob("*")) == before


@pytest.mark.parametrize("path", ["sub/file", "./sub/../sub/file", "{root}/sub/file", "alias/file"])
def test_any_way_to_a_file_inside_works(root, path):
    workspace, path = WorkingFolder(root), path.format(root=root)
    (root / "sub/file").chmod(0o600)
    assert workspace.read(path, limit=6) == b"inside"
    workspace.write(path, b"new")
    assert (root / "sub/file").read_text() == "new"
    assert (root / "sub/file").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("use", [lambda w: w.read("sub/file", 99), lambda w: w.write("sub/x", b"")])
def test_a_link_that_appears_after_the_check_is_not_followed(root, monkeypatch, use):
    workspace = WorkingFolder(root)
    resolve = workspace._resolve

    def resolve_then_swap(path):
        parts = resolve(path)
        (root / "sub").rename(root / "moved")
        (root / "to-folder").rename(root / "sub")
        return parts

    monkeypatch.setattr(workspace, "_resolve", resolve_then_swap)
    with pytest.raises(OSError):
        use(workspace)
    assert outside(root) == {"file": "outside"}


def test_an_archive_in_the_workspace_is_out_of_reach(root):
    archive = s3store.open(root / "archive")
    archive.artifacts.put("c2", "theirs", "of another conversation")
    archive.artifacts.put("c1", "a", "mine")
    call = s3store.ArtifactTools("c1", root, archive.artifacts).call
    [blob] = root.glob("archive/objects/conversations/c2/*")
    assert "in the archive" in call("artifact_put", {"name": "b", "path": str(blob)}).output
    assert "in the archive" in call("artifact_get", {"name": "a", "to_path": str(blob)}).output
    assert archive.artifacts.get("c2", "theirs").data == b"of another conversation"
