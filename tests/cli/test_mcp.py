import os
import subprocess
import sys

import pytest

import s3store


def connect(*args, mode="auto", **environment):
    mcp = pytest.importorskip("mcp")
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "s3store", *map(str, args)],
        env=os.environ | environment,
    )
    return mcp.Client(server, mode=mode)


@pytest.mark.slow
async def test_a_second_server_resumes_in_a_fresh_workspace(s3_options, place, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    (first / "plot.png").write_bytes(b"\x89PNG\xff")
    serve = [*place(s3_options), "mcp", "--conversation", "c1", "--workspace"]

    async with connect(*serve, first) as client:
        listed = (await client.list_tools()).tools
        assert [tool.name for tool in listed] == [
            *("artifact_put", "artifact_get", "artifact_list"),
            *("output_read", "output_grep"),
        ]
        assert listed[0].input_schema["required"] == ["name"]
        await client.call_tool("artifact_put", {"name": "plot.png", "path": "plot.png"})
        put = await client.call_tool("artifact_put", {"name": "a.md", "content": "é\n"})
        assert not put.is_error and put.structured_content == {"name": "a.md", "size": 3}

    async with connect(*serve, second, mode="legacy") as client:
        artifacts = (await client.call_tool("artifact_list")).structured_content["artifacts"]
        assert [artifact["name"] for artifact in artifacts] == ["a.md", "plot.png"]
        assert (await client.call_tool("artifact_get", {"name": "a.md"})).content[0].text == "é\n"
        await client.call_tool("artifact_get", {"name": "plot.png", "to_path": "in/plot.png"})
        assert (second / "in/plot.png").read_bytes() == b"\x89PNG\xff"
        for tool, arguments, status in [
            ("artifact_get", {"name": "a.md", "to_path": "../first/a.md"}, "invalid_arguments"),
            ("artifact_get", {"name": 1}, "invalid_arguments"),
            ("artifact_get", {"name": "plot.png"}, "binary"),
            ("artifact_rm", {}, "unknown_tool"),
        ]:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and result.structured_content == {"status": status}


async def test_the_artifact_store_setting_chooses_the_archive(folder, tmp_path):
    serve = ["--scope", "ann", "mcp", "--conversation", "c1"]
    async with connect(*serve, S3STORE_ARTIFACT_STORE=str(tmp_path / "other")) as client:
        await client.call_tool("artifact_put", {"name": "a", "content": "x"})
    assert s3store.open(tmp_path / "other").scope("ann").artifacts.get("c1", "a").data == b"x"
    assert folder.scopes() == []


async def test_a_model_reads_back_its_own_outputs(folder, tmp_path):
    folder.outputs.save("log", "one\ntwo €\n", conversation_id="c1")
    folder.outputs.save("other", "secret", conversation_id="c2")
    artifacts = {"S3STORE_ARTIFACT_STORE": str(tmp_path / "other")}
    async with connect("mcp", "--conversation", "c1", **artifacts) as client:
        read = await client.call_tool("output_read", {"id": "log", "start": 4})
        assert read.content[0].text == read.structured_content["text"] == "two €\n"
        found = await client.call_tool("output_grep", {"id": "log", "pattern": "€"})
        assert found.structured_content["matches"] == [{"line": 2, "start": 4, "text": "two €"}]
        refused = await client.call_tool("output_read", {"id": "other"})
        assert refused.is_error and refused.structured_content == {"status": "not_found"}


def test_a_wrong_start_is_refused_before_serving(cli, folder, monkeypatch):
    pytest.importorskip("mcp")
    result = cli("mcp", "--conversation", "c1", "--workspace", "absent")
    assert result == (1, b"", "Error: The workspace 'absent' is not a folder.\n")
    monkeypatch.setenv("S3STORE_ARTIFACT_STORE", "my.stores:make")
    assert cli("--scope", "ann", "mcp", "--conversation", "c1").status == 2


def test_a_missing_extra_gives_the_install_command(folder):
    code = "import sys; sys.modules['mcp'] = None; import s3store.__main__"
    command = [sys.executable, "-c", code, "mcp", "--conversation", "c1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert 'pip install ".[mcp]"' in done.stderr
