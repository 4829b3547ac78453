"""Pydantic AI's store, the Claude Agent SDK's, the Deep Agents backend, and an import."""

import asyncio
import json

from benchmarks.limits import IN_STEP
from benchmarks.work.tour import Tour, counts, has
from tests.support.prose import prose


def _pydantic_store(archive):
    from s3store.integrations.pydantic_ai import PydanticConversationStore

    return PydanticConversationStore(archive)


def _turn(n):
    from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart

    return [ModelRequest.user_text_prompt(prose(n)), ModelResponse([TextPart(prose(n + 1))])]


def _fill_pydantic(archive, count):
    from pydantic_ai.conversation import Conversation

    store, long = _pydantic_store(archive), Conversation(conversation_id="c")

    async def fill():
        for n in range(0, count, 2):
            long.messages += _turn(n)
            if len(long.messages) % 100 == 0 or len(long.messages) >= count:
                await store.save(long)
                await store.save(Conversation(conversation_id=f"c{n}", messages=_turn(n)))

    asyncio.run(fill())


def pydantic_resume(bench):
    _fill_pydantic(bench.archive(direct=True), count := 2 * bench.size(500))

    async def main(store):
        with bench.timed("load" + IN_STEP, in_step=True):
            conversation = await store.load("c")
        assert len(conversation.messages) == count
        for n in range(5):
            conversation.messages += _turn(n)
            with bench.timed("save"):
                await store.save(conversation)

    asyncio.run(main(_pydantic_store(bench.archive())))


def pydantic(bench, count):
    """One conversation of so many messages, and a short one for each hundred of them."""
    tour = Tour(bench, _fill_pydantic, count := 2 * bench.size(count // 2))

    async def take_turn(store):
        conversation = await store.load("c")
        conversation.messages += _turn(0)
        await store.save(conversation)
        return conversation.messages

    for label, call, holds in (
        ("load", lambda store: store.load("c"), lambda found: len(found.messages) == count),
        ("load, and save a turn", take_turn, has(count + 2)),
        ("load_entries, last 2", lambda store: store.load_entries("c", limit=2), has(2)),
        ("list_conversations", lambda store: store.list_conversations(limit=1), has(1)),
        ("fork", lambda store: store.fork("c"), bool),
    ):
        _pydantic_store("memory://")  # So that its import is not timed.
        tour.call(label, lambda a, call=call: asyncio.run(call(_pydantic_store(a))), holds)


def _claude_store(archive):
    from s3store.integrations.claude_agent import ClaudeSessionStore

    return ClaudeSessionStore(archive)


def claude_append(bench):
    from benchmarks.work.claude_agent import KEY, _entry

    async def main(store):
        for n in range(bench.size(20, least=5)):
            with bench.timed("append"):
                await store.append(KEY, [_entry(n)])
        assert (await store.load(KEY))[-1] == _entry(n)

    asyncio.run(main(_claude_store(bench.archive())))


def claude(bench, count):
    """A session of so many entries, with a subagent and a short session for each hundred."""
    from benchmarks.work.claude_agent import KEY, _entry
    from s3store.integrations.claude_agent import import_from

    tour, count = Tour(bench), bench.size(count, least=100)
    session, some = KEY["session_id"], count // 100
    lengths = {session: count} | {f"s{n}": 10 for n in range(some)}
    lengths |= {f"{session}/subagents/agent-{n}": 50 for n in range(some)}
    for name, length in lengths.items():
        (path := tour.scratch / f"shop/{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(_entry(n)) + "\n" for n in range(length)))
    tour.call("import", lambda a: import_from(tour.scratch, a), counts("conversation", some + 1))
    tour.call("import again", lambda a: import_from(tour.scratch, a).unchanged, (some + 1).__eq__)
    subagent = KEY | {"subpath": "subagents/agent-0"}
    for label, call, holds in (
        ("load", lambda store: store.load(KEY), has(count)),
        ("load a subagent", lambda store: store.load(subagent), has(50)),
        ("append", lambda store: store.append(KEY, [_entry(count)]), lambda found: found is None),
        ("list_sessions", lambda store: store.list_sessions("shop"), has(some + 1)),
        ("list_subkeys", lambda store: store.list_subkeys(KEY), has(some)),
    ):
        tour.call(label, lambda a, call=call: asyncio.run(call(_claude_store(a))), holds)
    tour.page(f"conversation?scope=shop&id={session}", "assistant")


def _fill_files(archive, count):
    files = {f"{n // 100}/{n}.py": f"# file {n}\n{prose(n)}" for n in range(count)}
    archive.workspaces.open("c").write_many(files)


def deepagents(bench, count):
    """So many files of 1 KB, a hundred to a folder."""
    from s3store.integrations.deepagents import DeepAgentsBackend

    tour = Tour(bench, _fill_files, count := bench.size(count))
    for label, call, holds in (
        ("ls", lambda files: files.ls("/").entries, has(-(-count // 100))),
        ("read", lambda files: files.read("/0/1.py").file_data, bool),
        ("edit", lambda files: files.edit("/0/1.py", "# file 1", "# edited").occurrences, bool),
        ("glob", lambda files: files.glob("**/1.py").matches, has(1)),
        ("grep", lambda files: files.grep("# edited", "/").matches, has(1)),
        ("grep a folder", lambda files: files.grep("# edited", "/0").matches, has(1)),
    ):
        tour.call(label, lambda a, call=call: call(DeepAgentsBackend(a, "c")), holds)
