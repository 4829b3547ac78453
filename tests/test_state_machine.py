"""Any sequence of public calls, through two clients, against plain dicts and lists."""

from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import uuid4

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import s3store
from s3store import ConflictError, HeldError, NotFoundError, TooManyError
from tests.strategies import exact, scalars, texts
from tests.support.compaction import eager_compaction

pytestmark = pytest.mark.slow

IDS = ["a", "A/b"]
SCOPES = [(), ("ann@example.com",)]
STATES = ["IN_PROGRESS", "COMPLETE", "FAILED"]
NAMESPACES = ["", "child"]
QUERIES = ["q", "Q"]
MAX_ARTIFACTS = 3

# Skewed, so that most steps pile up on one record.
ids = st.sampled_from([IDS[0]] * 3 + IDS[1:])
keys = st.sampled_from(["k0", "k1", "k2", "k3", "$k", "\ud83d"])
names = st.sampled_from(["a", "a/b", "A", "z.txt"])
bulk = st.sampled_from(["x" * 50, "y" * 300, "z" * 1500])
values = bulk | scalars | st.dictionaries(texts, st.lists(bulk | scalars, max_size=2), max_size=2)
json = bulk | st.integers(0, 9) | st.lists(st.none() | st.sampled_from(["$set", 1.5]), max_size=2)
batches = st.lists(st.tuples(st.none() | keys, values, st.lists(values, max_size=2)), max_size=4)
edits = st.tuples(st.sampled_from(["append", "drop", "write", "set", "unset"]), keys, values)
namespaces = st.sampled_from(NAMESPACES)


@dataclass
class Conversation:
    messages: dict = field(default_factory=dict)  # id -> (data, {part id: part})
    metadata: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)  # name -> the kept bodies, then the present one
    outputs: dict = field(default_factory=dict)


@dataclass
class Run:
    saves: list = field(default_factory=list)  # (version, state, data)
    calls: dict = field(default_factory=dict)


@dataclass
class Checkpoint:
    state: dict
    parent: str | None
    writes: dict


@dataclass
class Model:
    """One scope."""

    conversations: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)
    plans: dict = field(default_factory=dict)
    checkpoints: dict = field(default_factory=dict)  # thread -> {(namespace, id): Checkpoint}
    stores: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    held: set = field(default_factory=set)
    versions: Counter = field(default_factory=Counter)  # The highest seen, also before a delete.


def edited(document, edit):
    """The next state of an agent: mostly like the last, so that it is stored as a patch."""
    how, key, value = edit
    document = deepcopy(document) if document else {"log": [], "text": "t" * 200}
    if how == "append":
        document["log"].append(value)
    elif how == "drop":
        del document["log"][:1]
    elif how == "write":
        document["text"] += key
    elif how == "set":
        document[key] = value
    else:
        document.pop(key, None)
    return document


def same(found, expected):
    assert exact(found) == exact(expected)


def refused(call, *cases):
    """If a case, each a condition and an error, holds, the call must raise the first's error."""
    for holds, error in cases:
        if holds:
            with pytest.raises(error):
                call()
            return True
    return False


def paged(listing, **options):
    page = listing(limit=1, **options)
    items = [*page]
    while page.cursor:
        items += (page := listing(limit=1, cursor=page.cursor, **options))
    return items


def compare_conversations(archive, model):
    chats, artifacts, outputs = archive.conversations, archive.artifacts, archive.outputs
    assert sorted(chat.id for chat in paged(chats.list)) == sorted(model.conversations)
    for id in IDS:
        chat = model.conversations.get(id, Conversation())
        assert [info.name for info in artifacts.list(id)] == sorted(chat.artifacts)
        for name, bodies in chat.artifacts.items():
            versions = [info.version for info in artifacts.versions(id, name)]
            assert [artifacts.get(id, name, version=n).data for n in versions] == bodies
        owned = outputs.iter(conversation_id=id)
        assert {info.id: outputs.get(info.id, conversation_id=id) for info in owned} == chat.outputs
        if refused(
            lambda id=id: chats.messages(id), (id not in model.conversations, NotFoundError)
        ):
            continue
        messages, order = chats.messages(id), [*chat.messages]
        found = {m.id: (m.data, dict(zip(m.part_ids, m.parts, strict=True))) for m in messages}
        same(found, chat.messages)
        same(chats.get(id).metadata, chat.metadata)
        assert chats.get(id).message_count == len(messages) == len(order)
        assert [m.id for m in chats.messages(id, last=2)] == order[-2:]
        if order:
            middle = len(order) // 2
            assert [m.id for m in chats.messages(id, before=order[middle])] == order[:middle]
            following = chats.messages(id, after=order[middle], first=2)
            assert [m.id for m in following] == order[middle + 1 :][:2]


def compare_runs(archive, model):
    runs, newest_first = archive.runs, [*reversed(model.runs)]
    assert [run.id for run in paged(runs.list)] == newest_first
    for state in STATES:
        expected = [id for id in newest_first if model.runs[id].saves[-1][1] == state]
        assert [run.id for run in runs.iter(state=state)] == expected
    for id, run in model.runs.items():
        same([(r.version, str(r.state), r.data) for r in runs.history(id)], run.saves)
        same(runs.get(id).data, run.saves[-1][2])
        version, _, data = run.saves[len(run.saves) // 2]
        same(runs.get(id, version=version).data, data)
        same({call.id: call.output for call in runs.tool_calls(id)}, run.calls)


def compare_plans(archive, model):
    found = {plan.id: (plan.query, plan.data) for plan in paged(archive.plans.list)}
    same(found, dict(reversed(model.plans.items())))
    for query in QUERIES:
        expected = {id for id, (asked, _) in model.plans.items() if asked == query}
        assert sorted(plan.id for plan in archive.plans.find(query)) == sorted(expected)


def compare_checkpoints(archive, model):
    def fields(checkpoint):
        return checkpoint.state, checkpoint.parent, checkpoint.writes

    counts = {thread.id: thread.checkpoint_count for thread in paged(archive.checkpoints.list)}
    assert counts == {id: len(thread) for id, thread in model.checkpoints.items()}
    for id, thread in model.checkpoints.items():
        history = archive.checkpoints.history(id, namespace=None)
        expected = [(key, fields(checkpoint)) for key, checkpoint in reversed(thread.items())]
        same([((c.namespace, c.id), fields(c)) for c in history], expected)
        for namespace, latest in dict(thread.keys()).items():
            found = archive.checkpoints.get(id, namespace=namespace)
            same((found.id, fields(found)), (latest, fields(thread[namespace, latest])))


def compare_stores(archive, model):
    counts = {info.name: info.count for info in paged(archive.stores.list)}
    assert counts == {name: len(items) for name, items in model.stores.items()}
    for name in IDS:
        store, items = archive.stores.open(name), model.stores.get(name, {})
        same(dict(store.items()), items)
        same({key: store[key] for key in store}, items)
        assert [key for key, _ in store.scan("k")] == [key for key in items if key[0] == "k"]


def compare_outputs(archive, model):
    assert sorted(info.id for info in paged(archive.outputs.list)) == sorted(model.outputs)
    for id, text in model.outputs.items():
        assert archive.outputs.get(id) == text
        assert archive.outputs.read(id, offset=1) == text.partition("\n")[2]


COMPARISONS = {
    "conversations": compare_conversations,
    "runs": compare_runs,
    "plans": compare_plans,
    "checkpoints": compare_checkpoints,
    "stores": compare_stores,
    "outputs": compare_outputs,
}
journals = st.sampled_from(["conversations", "runs", "plans", "checkpoints", "stores"])


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.url, self.scope = f"memory://{uuid4().hex}", SCOPES[0]
        self.models = defaultdict(Model)
        self.clients = [self.open(), self.open()]

    def open(self, **settings):
        return s3store.open(self.url, artifact_max_count=MAX_ARTIFACTS, **settings)

    @property
    def archive(self):
        return self.clients[0].scope(*self.scope)

    @property
    def model(self):
        return self.models[self.scope]

    @contextmanager
    def changing(self, collection):
        """Only the writer reads back, so the other client's cache goes stale."""
        yield getattr(self.archive, collection), getattr(self.model, collection)
        COMPARISONS[collection](self.archive, self.model)

    def grew(self, what, version):
        assert version > self.model.versions[what]
        self.model.versions[what] = version

    def compare_all(self, client):
        for scope in SCOPES:
            for compare in COMPARISONS.values():
                compare(client.scope(*scope), self.models[scope])

    def teardown(self):
        for client in self.clients:
            client.close()
        with self.open() as cold:
            self.compare_all(cold)
            assert not cold.exists() or cold.check(read_data=True).ok

    # Clients and upkeep

    @initialize(scope=st.sampled_from(SCOPES))
    def start(self, scope):
        self.scope = scope

    @rule(scope=st.sampled_from(SCOPES))
    def enter_a_scope(self, scope):
        self.scope = scope

    @rule()
    def change_client(self):
        self.clients.reverse()

    @rule(cache_bytes=st.sampled_from([0, 5000, 2**24]))
    def reopen(self, cache_bytes):
        self.clients[0].close()
        self.clients[0] = self.open(cache_bytes=cache_bytes)

    @rule()
    def sweep(self):
        if self.clients[1].exists():
            assert self.clients[1].gc(min_age=timedelta(0)).ok
        self.compare_all(self.clients[0])

    @rule(kind=journals, id=ids)
    def hold_or_release(self, kind, id):
        retention, held = self.archive.retention, self.model.held
        if (kind, id) in held:
            assert retention.release(kind, id)
            held.remove((kind, id))
        elif not refused(
            lambda: retention.hold(kind, id), (id not in getattr(self.model, kind), NotFoundError)
        ):
            retention.hold(kind, id)
            held.add((kind, id))

    @rule(kind=journals | st.just("outputs"), id=ids)
    def delete(self, kind, id):
        with self.changing(kind) as (real, model):
            cases = (id not in model, NotFoundError), ((kind, id) in self.model.held, HeldError)
            if not refused(lambda: real.delete(id), *cases):
                real.delete(id)
                del model[id]

    # Conversations, with their artifacts and outputs

    @rule(id=ids, batch=batches, replace=st.sampled_from([False] * 4 + [True]))
    def write_messages(self, id, batch, replace):
        with self.changing("conversations") as (real, model):
            new = [s3store.NewMessage(data, parts, key) for key, data, parts in batch]
            written = (real.replace if replace else real.extend)(id, new)
            chat = model.setdefault(id, Conversation())
            if replace:
                chat.messages.clear()
            for message, (key, data, parts) in zip(written, batch, strict=True):
                chat.messages[key or message.id] = data, {str(n): p for n, p in enumerate(parts)}
            self.grew(("conversation", id), real.get(id).version)

    @rule(id=ids, data=values, stale=st.booleans())
    def append_on_a_version(self, id, data, stale):
        with self.changing("conversations") as (real, model):
            version = real.get(id).version if id in model else 0
            if stale:
                with pytest.raises(ConflictError):
                    real.append(id, data, if_version=abs(version - 1))
            else:
                message = real.append(id, data, if_version=version)
                model.setdefault(id, Conversation()).messages[message.id] = data, {}
                self.grew(("conversation", id), message.conversation_version)

    @rule(id=ids, key=keys, part_id=st.sampled_from(["0", "p"]), part=values)
    def set_part(self, id, key, part_id, part):
        with self.changing("conversations") as (real, model):
            absent = key not in model.get(id, Conversation()).messages
            if not refused(lambda: real.set_part(id, key, part_id, part), (absent, NotFoundError)):
                real.set_part(id, key, part_id, part)
                model[id].messages[key][1][part_id] = part

    @rule(id=ids)
    def pop_message(self, id):
        with self.changing("conversations") as (real, model):
            if not refused(lambda: real.pop(id), (id not in model, NotFoundError)):
                popped, messages = real.pop(id), model[id].messages
                assert (popped and popped.id) == (messages.popitem()[0] if messages else None)

    @rule(id=ids, key=keys, value=values)
    def set_metadata(self, id, key, value):
        with self.changing("conversations") as (real, model):
            if not refused(lambda: real.update(id, {key: value}), (id not in model, NotFoundError)):
                real.update(id, {key: value})
                model[id].metadata[key] = value

    @rule(pair=st.permutations(IDS), kind=st.sampled_from(["conversations", "checkpoints"]))
    def fork(self, pair, kind):
        source, target = pair
        with self.changing(kind) as (real, model):
            cases = (source not in model, NotFoundError), (target in model, ConflictError)
            if not refused(lambda: real.fork(source, target), *cases):
                real.fork(source, target)
                model[target] = deepcopy(model[source])

    @rule(id=ids, name=names, body=st.binary(max_size=20), keep=st.booleans())
    def put_artifact(self, id, name, body, keep):
        def put():
            return self.archive.artifacts.put(id, name, body, keep_previous=keep)

        with self.changing("conversations") as (_, model):
            artifacts = model.get(id, Conversation()).artifacts
            if not refused(put, (len({*artifacts, name}) > MAX_ARTIFACTS, TooManyError)):
                self.grew(("artifact", id, name), put().version)
                bodies = model.setdefault(id, Conversation()).artifacts.setdefault(name, [])
                bodies[:] = [*(bodies if keep else bodies[:-1]), body]

    @rule(id=ids, name=names, owned=st.sampled_from(["artifacts", "outputs"]))
    def delete_from_conversation(self, id, name, owned):
        def delete():
            if owned == "artifacts":
                return self.archive.artifacts.delete(id, name)
            return self.archive.outputs.delete(name, conversation_id=id)

        with self.changing("conversations") as (_, model):
            items = getattr(model.get(id, Conversation()), owned)
            held = ("conversations", id) in self.model.held
            if not refused(delete, (name not in items, NotFoundError), (held, HeldError)):
                delete()
                del items[name]

    @rule(id=ids, name=names, text=texts)
    def save_owned_output(self, id, name, text):
        with self.changing("conversations") as (_, model):
            self.archive.outputs.save(name, text, conversation_id=id)
            model.setdefault(id, Conversation()).outputs[name] = text

    @rule(id=ids, lines=st.lists(texts, max_size=3))
    def save_output(self, id, lines):
        with self.changing("outputs") as (real, model):
            model[id] = "\n".join(lines)
            real.save(id, model[id])

    # Plans and runs

    @rule(id=ids, query=st.sampled_from(QUERIES), data=values)
    def save_plan(self, id, query, data):
        with self.changing("plans") as (real, model):
            self.grew(("plan", id), real.save(s3store.Plan(id=id, query=query, data=data)).version)
            model.pop(id, None)
            model[id] = query, data

    @rule(id=ids, state=st.sampled_from(STATES), steps=st.lists(edits, min_size=1, max_size=4))
    def save_run(self, id, state, steps):
        with self.changing("runs") as (real, model):
            saves = model.setdefault(id, Run()).saves
            for edit in steps:
                version, _, data = saves[-1] if saves else (0, None, None)
                run = s3store.Run(id=id, state=state, data=edited(data, edit), version=version)
                saves.append((real.save(run).version, state, run.data))
                self.grew(("run", id), saves[-1][0])
            with pytest.raises(ConflictError):
                real.save(run)

    @rule(id=ids, key=keys, output=values)
    def add_tool_call(self, id, key, output):
        call = s3store.ToolCall(id=key, tool_name="tool", output=output)
        with self.changing("runs") as (real, model):
            if not refused(lambda: real.add_tool_call(id, call), (id not in model, NotFoundError)):
                real.add_tool_call(id, call)
                model[id].calls[key] = output

    # Checkpoints

    @rule(id=ids, namespace=namespaces, steps=st.lists(st.tuples(keys, keys, edits), max_size=4))
    def save_checkpoints(self, id, namespace, steps):
        with self.changing("checkpoints") as (real, model):
            for key, parent, edit in steps:
                thread = model.setdefault(id, {})
                base = thread.get((namespace, parent))
                parent, state = base and parent, edited(base and base.state, edit)
                real.save(id, key, state, parent=parent, namespace=namespace)
                old = thread.pop((namespace, key), None)
                thread[namespace, key] = Checkpoint(state, parent, old.writes if old else {})

    @rule(id=ids, namespace=namespaces, key=keys, writes=st.dictionaries(keys, values, max_size=2))
    def add_writes(self, id, namespace, key, writes):
        def add():
            self.archive.checkpoints.add_writes(id, key, writes, namespace=namespace)

        with self.changing("checkpoints") as (_, model):
            if not refused(add, ((namespace, key) not in model.get(id, {}), NotFoundError)):
                add()
                model[id][namespace, key].writes.update(writes)

    @rule(id=ids, keep=st.integers(1, 3))
    def prune(self, id, keep):
        with self.changing("checkpoints") as (real, model):
            each = ([key for key in model.get(id, {}) if key[0] == n] for n in NAMESPACES)
            doomed = [key for keys in each for key in keys[:-keep]]
            held = doomed and ("checkpoints", id) in self.model.held
            cases = (id not in model, NotFoundError), (held, HeldError)
            if not refused(lambda: real.prune(id, keep_last=keep), *cases):
                assert real.prune(id, keep_last=keep) == len(doomed)
                for key in doomed:
                    del model[id][key]

    # Stores

    @rule(
        name=ids,
        calls=st.lists(
            st.tuples(st.sampled_from(["__setitem__", "setdefault", "pop", "get"]), keys, json)
            | st.tuples(st.just("update"), st.dictionaries(keys, json, max_size=4))
            | st.tuples(st.just("__delitem__"), keys)
            | st.sampled_from([("popitem",), ("clear",), ("__len__",)]),
            max_size=5,
        ),
        how=st.sampled_from(["plain", "transaction", "locked"]),
        abort=st.booleans(),
    )
    def use_store(self, name, calls, how, abort):
        def outcome(mapping, method, *arguments):
            try:
                return getattr(mapping, method)(*arguments)
            except KeyError:
                return KeyError

        with self.changing("stores") as (real, model):
            store, items, exists = real.open(name), dict(model.get(name, {})), name in model
            block = nullcontext() if how == "plain" else store.transaction(lock=how == "locked")
            with suppress(InterruptedError):
                with block:
                    for call in calls:
                        same(outcome(store, *call), outcome(items, *call))
                        exists = exists or bool(items)
                    if abort and how != "plain":
                        raise InterruptedError
                if exists:
                    model[name] = items


@pytest.mark.parametrize("inline_weight", [150, 1000])
def test_the_archive_behaves_like_plain_dicts_and_lists(inline_weight):
    with eager_compaction(inline_weight):
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=25, stateful_step_count=80)
        )
