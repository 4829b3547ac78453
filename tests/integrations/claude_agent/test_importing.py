import asyncio
import json

import pytest

pytest.importorskip("claude_agent_sdk")

import claude_agent_sdk as sdk

import s3store
from s3store.integrations.claude_agent import ClaudeSessionStore, aimport_from, import_from
from tests.integrations.claude_agent.support import SESSION, prompts, turn
from tests.support.examples import python
from tests.support.importing import drill, files

KEY = {"project_key": "-home-ann-shop", "session_id": SESSION}


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)


@pytest.fixture
def home(tmp_path):
    """A folder of settings, with one session that has two subagents."""
    session = tmp_path / "claude/projects/-home-ann-shop" / SESSION
    tag, (question, answer) = {"type": "tag", "tag": "a"}, turn("Any tea?")
    write(session / "subagents/agent-a1.jsonl", turn("Count it", isSidechain=True, agentId="a1"))
    write(session / "subagents/workflows/w/agent-a2.jsonl", turn("Weigh it", agentId="a2"))
    write(session / "subagents/agent-a1.meta.json", [{"agentType": "counter"}])
    write(session.with_suffix(".jsonl"), [tag, question, answer, tag, *turn("Thanks", answer)])
    write(tmp_path / "claude/history.jsonl", [{"display": "Any tea?"}])
    return tmp_path / "claude"


async def contents(store):
    keys = [KEY, *(KEY | {"subpath": path} for path in sorted(await store.list_subkeys(KEY)))]
    summaries = await store.list_session_summaries(KEY["project_key"])
    return [(key, await store.load(key)) for key in keys], [found["data"] for found in summaries]


def test_the_drill(tmp_path):
    def old(id, text):
        write(path := tmp_path / "shop" / f"{id}.jsonl", turn(text))
        return prompts(map(json.loads, path.read_text().splitlines()))

    def new(archive, id, text):
        store, key = ClaudeSessionStore(archive), {"project_key": "shop", "session_id": id}
        asyncio.run(store.append(key, turn(text)))
        return prompts(asyncio.run(store.load(key)))

    drill(tmp_path, import_from, old, new, lambda archive: archive.scope("shop").conversations)


@pytest.mark.parametrize("folder", ["", "projects", "projects/-home-ann-shop", None])
async def test_it_stores_what_the_sdks_own_import_does(home, memory, monkeypatch, folder):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home))
    await sdk.import_session_to_store(SESSION, theirs := sdk.InMemorySessionStore())
    before, source = files(home), theirs if folder is None else home / folder
    report = await aimport_from(source, memory, projects=[KEY["project_key"]])
    assert (report.counts, report.failures, files(home)) == ({"conversation": 1}, [], before)
    assert await contents(ClaudeSessionStore(memory)) == await contents(theirs)
    said = [m.text for m in memory.scope(KEY["project_key"]).readable(SESSION) if m.role == "user"]
    assert said == ["Any tea?", "Count it", "Weigh it", "Thanks"]


async def test_a_line_that_is_being_written_waits_and_a_damaged_one_is_named(home, memory):
    [path] = home.glob("projects/*/*.jsonl")
    path.with_name("broken.jsonl").write_text("\n{\n")
    with path.open("a") as file:
        file.write('{"type": "tag", ')
    [failure] = import_from(home, memory).failures
    assert failure.id == "broken" and "Line 2 of" in str(failure)
    with path.open("a") as file:
        file.write('"tag": "a"}\n')
    assert import_from(home, memory).counts == {"conversation": 1}
    lines = await ClaudeSessionStore(memory).load(KEY)
    assert (len(lines), lines.count({"type": "tag", "tag": "a"})) == (7, 3)


def test_a_source_with_nothing_to_read_is_refused(memory, tmp_path):
    with pytest.raises(s3store.ConfigError, match="no transcripts"):
        import_from(tmp_path, memory)
    with pytest.raises(s3store.InvalidValueError, match="projects="):
        import_from(sdk.InMemorySessionStore(), memory)


@pytest.mark.slow
def test_the_command(home, tmp_path):
    options = {"url": str(tmp_path / "archive")}
    assert "1 conversation" in python("-m", "s3store", "import", "claude", home, options=options)
