import random
from dataclasses import asdict
from uuid import uuid4

import pytest

pytest.importorskip("deepagents")

from deepagents.backends import FilesystemBackend, filesystem

import s3store
from s3store.integrations.deepagents import DeepAgentsBackend
from s3store.integrations.langgraph import LangGraphSaver
from tests.support.deep_agents import deep_agent
from tests.support.examples import run_example
from tests.support.folders import Link, describe, fill, stored_files

FOLDERS = ["/", "/src", "/src/", "src/[id]", "/my docs", "/.hidden", "/absent", "/src/../x"]
NAMES = ["a.py", "b.md", ".env", "é x.txt", "logo.png", "src", "a.py/x", "a.py/x/y", "[id]"]
TEXTS = ["", " \n", "one\ntwo\nthree", "one two\r\none\r\n", "é (two)\n\n\nthree\n", "two\x0cone\n"]
WORDS = ["one", "two", "TWO", "É", "(", "", "three\n", "e\r\nt"]
GLOBS = ["*", "*.py", "**/*.md", "/*.py", "src/**", "*.{py,txt}", ".*", "../*", "[[]id]/*", ""]


@pytest.fixture
def options():
    return {"url": f"memory://{uuid4().hex}"}


def call(rng):
    def path():
        return f"{rng.choice(FOLDERS[:6] * 9 + FOLDERS)}/{rng.choice(NAMES[:5] * 3 + NAMES)}"

    def data():
        return rng.choice([*(text.encode() for text in TEXTS), b"\xff\0one"])

    word, folder = rng.choice(WORDS), rng.choice(FOLDERS)
    most = rng.choice([None, None, 0, 2])
    return rng.choice(
        [
            ("write", [path(), rng.choice(TEXTS)], {}),
            ("write", [path(), rng.choice(TEXTS)], {}),
            ("read", [path(), rng.choice([0, 0, -1, 1, 9]), rng.choice([2000, 0, 1])], {}),
            ("edit", [path(), word, "new\r\n", rng.random() < 0.5], {}),
            ("ls", [rng.choice([folder, path()])], {}),
            ("glob", [rng.choice(GLOBS), rng.choice([None, folder, path()])], {}),
            (
                "grep",
                [word.split("\n")[0].strip(), folder, rng.choice([None, *GLOBS])],
                {"max_count": most, "ignore_case": rng.random() < 0.5},
            ),
            ("delete", [rng.choice([path(), path(), rng.choice(FOLDERS[1:])])], {}),
            ("upload_files", [[(path(), data()) for _ in range(rng.randrange(4))]], {}),
            ("download_files", [[path(), path(), folder][: rng.randrange(4)]], {}),
        ]
    )


async def answer(backend, root, name, arguments, keywords):
    """The result, less what depends on the clock, the real folder or the order of its entries."""
    try:
        result = getattr(backend, name)(*arguments, **keywords)
        result = await result if name.startswith("a") else result
    except ValueError as error:
        return str(error)
    if isinstance(result, list):
        return result
    fields = asdict(result) | {"error": result.error and result.error.replace(str(root), "")}
    for info in fields.get("entries") or fields.get("matches") or ():
        assert "line" in info or info.pop("modified_at")
    if name.endswith("grep"):
        found = sorted(tuple(match.values()) for match in result.matches)
        fields["matches"] = len(found) if result.truncated else found
    return fields


@pytest.mark.parametrize("prefix", ["", "a"], ids=["sync", "async"])
@pytest.mark.parametrize("seed", range(2))
async def test_it_answers_as_the_filesystem_backend(archive, tmp_path, monkeypatch, seed, prefix):
    monkeypatch.setattr(filesystem, "_resolve_ripgrep_path", lambda: None)
    root, rng = fill(tmp_path.resolve() / "theirs", {}), random.Random(f"{seed}{prefix}")
    theirs, ours = FilesystemBackend(root, virtual_mode=True), DeepAgentsBackend(archive, "c")
    for _ in range(400):
        name, arguments, keywords = call(rng)
        if name == "grep" and (root / arguments[1].lstrip("/")).is_file():
            continue  # Without ripgrep, theirs searches the whole folder of the file.
        asked = root, prefix + name, arguments, keywords
        assert await answer(ours, *asked) == await answer(theirs, *asked), asked
    ours.workspace.restore(tmp_path / "ours")
    assert describe(tmp_path / "ours") == describe(root) != {}


def test_an_edit_keeps_the_line_ends_of_a_file(archive):
    backend = DeepAgentsBackend(archive, "c")
    backend.write("/run.bat", "one\r\ntwo\r\nthree\r\n")
    assert backend.edit("/run.bat", "one\ntwo", "1\n2").occurrences == 1
    assert backend.workspace.read("run.bat") == b"1\r\n2\r\nthree\r\n"


def test_where_it_differs_on_purpose(archive, tmp_path):
    backend = DeepAgentsBackend(archive, "c")
    backend.workspace.snapshot(fill(tmp_path, {"secret": b"key", "alias": Link("secret")}))
    assert "symbolic link to 'secret'" in backend.read("/alias").error
    assert backend.write("/app/[...slug]/page.tsx", "key").error is None
    assert [match["path"] for match in backend.grep("key", "/secret").matches] == ["/secret"]
    assert "git" in backend.write("/.git/config", "").error
    assert "newline" in backend.grep("a\nb").error
    assert backend.delete("/").error is None
    assert backend.ls("/").entries == []


def test_a_limit_is_told_to_the_model(options):
    backend = DeepAgentsBackend(s3store.open(**options, workspace_max_bytes=5), "c")
    assert "workspace_max_bytes" in backend.write("/a", "too long").error
    with pytest.raises(s3store.InvalidValueError, match="thread_id"):
        DeepAgentsBackend(backend.archive).ls("/")


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_deep_agent_works_on_it_and_another_carries_on(options, archive, is_async):
    async def run(archive, *steps):
        agent = deep_agent(DeepAgentsBackend(archive), *steps, checkpointer=LangGraphSaver(archive))
        given = {"messages": "Go on."}, {"configurable": {"thread_id": "t"}}
        return (await agent.ainvoke(*given) if is_async else agent.invoke(*given))["messages"]

    def edit(old):
        return "edit_file", {"file_path": "/a.py", "old_string": old, "new_string": old.upper()}

    write = "write_file", {"file_path": "/a.py", "content": "one two three\n"}
    beside = "write_file", {"file_path": "/b.py", "content": ""}
    await run(archive, [write], [edit("one two"), beside], [edit("three")])
    assert stored_files(archive.workspaces.open("t")) == {"a.py": b"ONE TWO THREE\n", "b.py": b""}
    with s3store.open(**options) as second:
        any_case = {"pattern": "two", "ignore_case": True}
        looks = [("read_file", {"file_path": "/a.py"}), ("grep", any_case)]
        *_, read, grep, _ = await run(second, looks)
    assert ("ONE TWO THREE" in read.text, "/a.py" in grep.text) == (True, True)
    assert archive.readable("t", kind="thread")[-1].text == "Done."
    assert archive.readable("t")[-1].text == "Done."


@pytest.mark.slow
def test_the_example():
    assert run_example("deep_agents_workspace").splitlines()[1:] == [
        "app/[id]/page.tsx: // Done",
        "before: // TODO",
    ]


def test_threads_of_one_id_in_two_scopes_share_no_files(archive):
    backend, config = DeepAgentsBackend(archive), {"configurable": {"thread_id": "t"}}
    for user in "ann", "bob":
        step = [("write_file", {"file_path": f"/{user}.md", "content": user})]
        agent = deep_agent(backend, step, checkpointer=LangGraphSaver(archive.scope(user)))
        agent.invoke({"messages": "Write."}, config)
    for user in "ann", "bob":
        assert archive.scope(user).workspaces.open("t").glob("**") == [f"{user}.md"]
    assert not archive.conversations.list()
