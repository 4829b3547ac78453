"""Damaged, forged and oversized objects give `CorruptError`, or else the right answer.

Raw damage fails a checksum. A forgery is JSON that was changed and compressed again, as by a
faulty writer: it may be a valid record, but what it breaks must be reported as damage.
Nothing else may be: not a bug, not a user's exception, and not a field of a later release.
"""

import json
import random
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4
from zlib import crc32

import pytest
import zstandard

import s3store
from s3store import codec, names
from s3store.collections.tickets import Intent, Tickets
from s3store.errors import ConfigError, CorruptError
from s3store.journal import documents, frames
from s3store.journal import head as heads
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.layer import Layer
from tests.races.workers import Worker
from tests.strategies import nested
from tests.support.compaction import eager_compaction

FORGERIES = 120
ODDITIES = [
    *(None, True, -1, 0, 1, 2, 7, 1.5, 2**29, 2**53, 2**64 - 1, 1e308),
    *("", "x", "../x", "=", "+", "end", "list", "dict", "text", [], [[]], [0], {}, {"0": []}),
    *(["$bytes", "eA=="], ["$int", "0x" + "f" * 99], ["$float", "nan"], ["$set", 1], ["$x"]),
    *(["$str", 55357], ["$dict", 1, 2], ["$timedelta", 1e300, 0, 0], ["=", 1], ["list", 2**62]),
]
READERS = {
    "conversations": lambda archive: (
        archive.conversations.read("x"),
        [archive.artifacts.get("x", info.name) for info in archive.artifacts.list("x")],
    ),
    "runs": lambda archive: ([*archive.runs.history("x")], archive.runs.get("x")),
    "checkpoints": lambda archive: [(c.id, c.state) for c in archive.checkpoints.history("x")],
    "stores": lambda archive: [*archive.stores.open("x").items()],
    "plans": lambda archive: archive.plans.list().items or archive.plans.get("x"),
}


class Victim:
    """An archive with one record of each kind, each with inline rows and with segments."""

    def __init__(self):
        self.url = f"memory://{uuid4().hex}"
        with s3store.open(self.url) as archive:
            self.fill(archive)
        self.settings, self.client = archive.settings, archive._engine.client
        self.stored = {e.key: self.client.read(e.key, 0, e.size) for e in self.client.objects("")}

    def fill(self, archive):
        with eager_compaction(500):
            for n in range(11):
                log = [f"entry number {i}" for i in range(n // 2, n)]
                state = {"log": log, "text": "t" * (300 + n), "set": {n}}
                archive.conversations.append("x", {"text": "m" * 90, "n": n}, id=n % 9)
                archive.artifacts.put("x", f"a{n % 5}", f"body {n}")
                archive.runs.save(s3store.Run(id="x", data=state, version=n))
                archive.checkpoints.save("x", n, state, parent=n // 2 if n else None)
                archive.stores.open("x")[f"k{n % 9}"] = "v" * 90 + str(n)
            archive.plans.save(s3store.Plan(id="x"))
            archive.plans.delete("x")

    def cold(self):
        return Engine.connect(self.settings)

    def journal(self, kind):
        return Journal(self.cold(), address(kind))

    def head(self, kind):
        return self.journal(kind).read(lambda view: view.head)

    def segments(self, kind):
        return [s for contents in self.head(kind).sections.values() for s in contents.segments]

    def read(self, kind):
        try:
            return READERS[kind](s3store.Archive(self.cold()))
        except s3store.NotFoundError:
            return None

    def try_with(self, kind, body, use):
        """Use the archive while the record has this head. Returns whatever is blamed for damage."""
        blamed = []
        with self.holding(self.stored | {head_key(kind): body}):
            with s3store.Archive(self.cold()) as archive:
                try:
                    use(archive)
                except CorruptError as error:
                    blamed.append(names.owner(error.key))
                except (s3store.NotFoundError, s3store.ConflictError):
                    pass  # A forged id or version may be a valid one.
            self.head(kind)  # No write has made it worse.
        return blamed

    @contextmanager
    def holding(self, objects):
        for key, body in objects.items():
            self.client.put(key, body)
        try:
            yield
        finally:
            for key in objects:
                self.client.put(key, self.stored[key])


@pytest.fixture(scope="module")
def victim():
    return Victim()


def address(kind):
    return names.ROOT.address(kind, "policy" if kind == "retention" else "x")


def head_key(kind):
    return address(kind).head


def damaged(dice, body, others):
    at, noise = dice.randrange(len(body)), dice.randbytes(dice.randint(1, 20))
    return dice.choice(
        [
            body[:at],
            body[at + 1 :],
            body[:at] + bytes([body[at] ^ 1 << dice.randrange(8)]) + body[at + 1 :],
            body[:at] + noise + body[at:],
            body[:at] + noise + body[at + len(noise) :],
            body[:at].ljust(len(body), b"\0"),
            body[:at] + dice.choice(others)[at:],
        ]
    )


def mutated(dice, tree):
    """The JSON with one value replaced, nudged, removed or repeated."""
    root, places = [deepcopy(tree)], []

    def collect(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            if isinstance(parent[key], dict | list):
                collect(parent[key])

    collect(root)
    (parent, key), how = dice.choice(places), dice.randrange(5)
    if how == 0 and parent is not root:
        del parent[key]
    elif how == 1 and isinstance(parent, list):
        parent.insert(key, parent[key])
    elif how == 2 and type(parent[key]) is int:
        parent[key] += dice.choice([-1, 1])
    elif how == 3:
        other, its_key = dice.choice(places)
        parent[key] = deepcopy(other[its_key])
    else:
        parent[key] = dice.choice(ODDITIES)
    return root[0]


def forged(dice, frame):
    """A sound frame, whose first line is mutated."""
    line, _, rest = frames.expand("", frame, 2**20, padded=True).partition(b"\n")
    return frames.compress(codec.dump_tree(mutated(dice, json.loads(line))) + b"\n" + rest, 1)


def with_segment(head, old, first, second, **fields):
    """The objects of a journal whose head vouches for other bytes as one of its segments."""
    sizes = {"size": len(first + second), "index_size": len(first)}
    new = replace(old, **sizes, index_crc=crc32(first), values_crc=crc32(second), **fields)
    sections = {
        name: replace(contents, segments=tuple(new if s == old else s for s in contents.segments))
        for name, contents in head.sections.items()
    }
    body = heads.encode(replace(head, sections=sections))
    return {names.owner(old.name).head: body, old.name: first + second}


def exercise(view):
    """All that the journal does with a head."""
    view.references()
    for name in view.head.sections:
        section = view[name]
        rows = section.rows()
        assert len(section) >= 0
        assert section.last(3) == rows[-3:] and section.first(3) == rows[:3]
        assert all(len(row.value) == row.size for row in rows)
        for row in rows:
            section.get(row.key)
    heads.decode(view.address, heads.encode(view.head))


def outcome(read):
    try:
        read()
    except CorruptError:
        return "damaged"
    except ConfigError as error:
        assert "Upgrade" in str(error)
        return "newer"
    return "read"


@pytest.mark.parametrize("kind", READERS)
def test_raw_damage_never_gives_a_wrong_value(victim, kind):
    dice, right, found = random.Random(kind), victim.read(kind), 0
    keys = [head_key(kind), *(segment.name for segment in victim.segments(kind))]
    others = [body for key, body in victim.stored.items() if key != head_key("plans")]
    assert (len(keys) > 1) == (right is not None) == (kind != "plans")
    for _ in range(300):
        key = dice.choice([keys[0], dice.choice(keys)])
        with victim.holding({key: damaged(dice, victim.stored[key], others)}):
            try:
                assert victim.read(kind) == right
            except CorruptError as error:
                assert error.key == key
                found += 1
    assert found > 100


@pytest.mark.parametrize("kind", READERS)
def test_forged_heads(victim, kind):
    dice, key, outcomes = random.Random(kind), head_key(kind), Counter()
    for _ in range(400):
        body = forged(dice, victim.stored[key])
        if len(body) + frames.PADDING_MIN <= heads.TOMBSTONE_SIZE:
            body += frames.padding(heads.TOMBSTONE_SIZE - len(body))
        with victim.holding({key: body}):
            outcomes[outcome(lambda: victim.journal(kind).read(exercise))] += 1
    assert outcomes["damaged"] > 100
    assert outcomes["read"] > 0


@pytest.mark.parametrize("kind", ["conversations", "stores"])
def test_forged_segments(victim, kind):
    dice, head, right = random.Random(kind), victim.head(kind), victim.read(kind)
    outcomes = Counter()
    for segment in dice.choices(victim.segments(kind), k=150):
        body = victim.stored[segment.name]
        first, second = forged(dice, body), body[segment.index_size :]
        with victim.holding({segment.name: first + second}), suppress(CorruptError):
            assert victim.read(kind) == right
        with victim.holding(with_segment(head, segment, first, second)):
            outcomes[outcome(lambda: victim.journal(kind).read(exercise))] += 1
    assert outcomes["damaged"] > 100


def test_forged_lists_of_blocks():
    victim, dice, outcomes = Blocked(), random.Random(0), Counter()
    head, [segment] = victim.head("stores"), victim.segments("stores")
    body = victim.stored[segment.name]
    index = json.loads(frames.expand("", body, 2**20, padded=True))
    for _ in range(FORGERIES):
        line = codec.dump_tree(index | {"blocks": mutated(dice, index["blocks"])})
        with victim.holding(
            with_segment(head, segment, frames.compress(line), body[segment.index_size :])
        ):
            outcomes[outcome(lambda: victim.journal("stores").read(exercise))] += 1
    assert outcomes["damaged"] > 100


def with_document(head, record):
    """The head of a run whose latest document is stored as `record`."""
    contents = head.sections["documents"]
    *rows, last = contents.inline.ordered()
    line = record if isinstance(record, bytes) else codec.dump_tree(record)
    inline = Layer([*rows, last._replace(value=line, size=len(line))])
    sections = {"documents": replace(contents, inline=inline)}
    return {head_key("runs"): heads.encode(replace(head, sections=sections))}


def latest_document(victim):
    def reader(view):
        return documents.load(view, documents.Ref(*view.facts["latest"]))

    return victim.journal("runs").read(reader)


def test_forged_patches(victim):
    dice, head, outcomes = random.Random(0), victim.head("runs"), Counter()
    record = json.loads(head.sections["documents"].inline.ordered()[-1].value)
    assert {"list", "text", "dict"} <= {*json.dumps(record["patch"]).split('"')}
    for _ in range(1000):
        with victim.holding(with_document(head, mutated(dice, record))):
            outcomes[outcome(lambda: latest_document(victim))] += 1
    assert outcomes["damaged"] > 300
    assert outcomes["read"] > 0


def test_no_forged_patch_breaks_a_runs_readers(victim):
    dice, head = random.Random(1), victim.head("runs")
    record = json.loads(head.sections["documents"].inline.ordered()[-1].value)
    outcomes = Counter()
    for _ in range(300):
        with victim.holding(with_document(head, mutated(dice, record))):
            outcomes[outcome(lambda: victim.read("runs"))] += 1
    assert outcomes["damaged"] > 100


@pytest.mark.parametrize("kind", ["conversations", "runs", "checkpoints", "stores"])
def test_a_listing_reports_a_record_with_forged_facts_and_goes_on(victim, kind):
    head = victim.head(kind)
    body = heads.encode(replace(head, facts=head.facts | {"created": "yesterday"}))
    with victim.holding({head_key(kind): body}):
        page = getattr(s3store.Archive(victim.cold()), kind).list()
    assert [damage.key for damage in page.damaged] == [head_key(kind)]


class Blocked(Victim):
    """A store with one segment of several blocks."""

    def fill(self, archive):
        archive.stores.open("x").update({str(n): "v" * 60_000 for n in range(12)})


class Furnished(Victim):
    """Every sort of row and fact, all of them inline."""

    def fill(self, archive):
        chats, runs, threads = archive.conversations, archive.runs, archive.checkpoints
        chats.append("x", "old", id="gone")
        chats.rewind("x", [s3store.NewMessage(b"hi", {"p": 1}, "m")], metadata={"k": (1,)})
        archive.outputs.save("o", "text", conversation_id="x")
        archive.plans.save(s3store.Plan(id="x", query="q", data=(1,)))
        archive.stores.open("x").update(k=[1], last=2**70)
        for n in range(2):
            state = {"text": "t" * 300, "set": {n}}
            archive.artifacts.put("x", "a", f"body {n}", keep_previous=True)
            runs.save(s3store.Run(id="x", data=state, version=n), tool_calls=[CALL])
            logs = {"log": s3store.LogWrite(n, [(n,)])}
            threads.save("x", n, state, parent=0 if n else None, logs=logs)
        runs.set_value("x", "v", (1,))
        threads.add_writes("x", 1, {"w": (1,)})
        threads.save("x", 0, {"chat": LENT}, namespace="lender")
        threads.save("x", 0, {"input": [LENT]}, namespace="borrower")
        threads.add_writes("x", 1, {"shared": [*LENT, "more"]})
        threads.add_writes("x", 1, {"t": (1,)}, writer=s3store.Writer(), tentative="label")
        tickets = Tickets(archive.stores.reserved("x"))
        tickets.apply([Intent("k", *tickets.issue(create=True), (1,))])
        archive.memories.open("x").write([MEMORY])
        archive.retention.set(runs="7d", keep_checkpoints=1)


class Held(Furnished):
    """The same, with every sort of kept row."""

    def fill(self, archive):
        super().fill(archive)
        for kind in ("conversation", "thread", "store"):
            archive.retention.hold(kind, "x")
        archive.artifacts.put("x", "a", "replaced")
        archive.outputs.save("o", "replaced", conversation_id="x")
        for n in range(3):
            archive.checkpoints.save("x", 1, "t" * (3000 + n), parent=0)
            archive.stores.open("x")["k"] = "v" * (3000 + n)


LENT = ["a" * 1100, "b" * 1100]
MEMORY = s3store.NewMemory((), "k", (1,), [[1, 2]], "1d")
CALL = s3store.ToolCall(tool_name="t", id="c", input=(1,))


def search_near(store):
    with suppress(s3store.InvalidValueError):  # A forged number of dimensions may be a valid one.
        store.search((), near=[1, 1])


USES = {
    "conversations": [
        lambda a: a.conversations.get("x"),
        lambda a: a.conversations.messages("x"),
        lambda a: a.conversations.message("x", "m"),
        lambda a: a.conversations.dropped("x"),
        lambda a: a.artifacts.list("x"),
        lambda a: [a.artifacts.get("x", "a") for _ in ("cold", "warm")],
        lambda a: a.artifacts.get_file("x", "a", "file"),
        lambda a: a.artifacts.versions("x", "a"),
        lambda a: a.outputs.get_file("o", "file", conversation_id="x"),
        lambda a: a.outputs.list(conversation_id="x"),
        lambda a: a.conversations.fork("x", uuid4().hex),
        lambda a: a.conversations.append("x", 1, id="m", metadata=lambda old: old),
        lambda a: a.conversations.set_part("x", "m", "p", 2),
        lambda a: a.conversations.rewind("x", [1]),
        lambda a: a.conversations.pop("x"),
        lambda a: a.artifacts.put("x", "a", "new", keep_previous=True),
        lambda a: a.artifacts.delete("x", "a"),
    ],
    "runs": [
        lambda a: [*a.runs.history("x")],
        lambda a: (a.runs.get("x"), a.runs.get("x", version=1)),
        lambda a: (a.runs.tool_calls("x"), a.runs.value("x", "v")),
        lambda a: a.runs.update("x", state="FAILED"),
        lambda a: a.runs.save(s3store.Run(id="x", state="COMPLETE", version=2)),
    ],
    "checkpoints": [
        lambda a: [checkpoint.state for checkpoint in a.checkpoints.history("x")],
        lambda a: [*a.checkpoints.lineage("x")],
        lambda a: a.checkpoints.get("x", namespace="borrower").state,
        lambda a: a.checkpoints.get("x").state,
        lambda a: (a.checkpoints.thread("x"), a.checkpoints.log("x", "log")),
        lambda a: a.checkpoints.fork("x", uuid4().hex, at=1),
        lambda a: a.checkpoints.save("x", 2, {}, parent=1),
        lambda a: a.checkpoints.prune("x", keep_last=1),
    ],
    "stores": [
        lambda a: a.stores.info("x"),
        lambda a: a.stores.open("x")["k"],
        lambda a: a.stores.open("x").page(),
        lambda a: a.stores.open("x").transact(lambda store: store.items()),
        lambda a: a.stores.open("x").setdefault("k"),
        lambda a: a.stores.open("x").pop("k"),
        lambda a: a.stores.open("x").popitem(),
    ],
    "reserved": [
        lambda a: Tickets(a.stores.reserved("x")).read(),
        lambda a: (t := Tickets(a.stores.reserved("x"))).apply(
            [Intent("k", *t.issue(create=False), 2)]
        ),
    ],
    "memories": [
        lambda a: a.memories.open("x").get([((), "k")], renew=True, expired=False),
        lambda a: search_near(a.memories.open("x")),
        lambda a: a.memories.open("x").write([MEMORY]),
    ],
    "retention": [lambda a: a.retention.get(), lambda a: a.retention.set(plans="1d")],
    "plans": [lambda a: a.plans.get("x"), lambda a: a.plans.save(s3store.Plan(id="x"))],
}


def with_value(head, name, row, line):
    inline = head.sections[name].inline.copy()
    inline.put(row._replace(value=line, size=len(line)))
    sections = head.sections | {name: replace(head.sections[name], inline=inline)}
    return replace(head, sections=sections)


def with_bad_content(dice, head):
    """The head with one fact, or one row's value or key, mutated."""
    rows = [(name, row) for name, c in head.sections.items() for row in c.inline.ordered()]
    if not rows or dice.random() < 0.25:
        facts = mutated(dice, head.facts)
        return replace(head, facts=facts if isinstance(facts, dict) and facts else {"odd": 1})
    name, row = dice.choice(rows)
    if "\t" in row.key and dice.random() < 0.3:  # Such a key has parts that are parsed.
        parts = row.key.split("\t")
        parts[dice.randrange(len(parts))] = json.dumps(dice.choice(ODDITIES))
        return with_value(head, name, row._replace(key="\t".join(parts)), row.value)
    line = codec.dump_tree(mutated(dice, json.loads(row.value)))
    line = dice.choice([line] * 6 + [row.value[:-1] + b",", b'["$x"]'])
    return with_value(head, name, row, line)


def test_no_forged_link_makes_a_walk_endless():
    victim, key = Furnished(), head_key("checkpoints")
    head = victim.head("checkpoints")
    parent, log = (head.sections[name].inline.ordered()[0] for name in ("checkpoints", "logs"))
    renamed = with_value(head, "checkpoints", parent, parent.value.replace(b'"0"', b'"x"', 1))
    with victim.holding({key: heads.encode(renamed)}), pytest.raises(CorruptError):
        [*s3store.Archive(victim.cold()).checkpoints.lineage("x")]
    own_source = with_value(head, "logs", log, codec.dumps([log.key, 2]))
    branch = {"branch": s3store.LogWrite(1, [], "log")}
    with victim.holding({key: heads.encode(own_source)}), pytest.raises(CorruptError):
        s3store.Archive(victim.cold()).checkpoints.save("x", 2, {}, logs=branch)


@pytest.mark.slow
@pytest.mark.parametrize("kind", USES)
def test_a_malformed_value_or_fact_is_damage_to_its_record(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    victim, dice, blamed = Furnished(), random.Random(kind), Counter()
    head = victim.head(kind)
    for _ in range(FORGERIES):
        body = heads.encode(with_bad_content(dice, head))
        for use in USES[kind]:
            blamed.update(victim.try_with(kind, body, use))
    assert [*blamed] == [address(kind)]
    assert blamed.total() > 10


@pytest.mark.parametrize("kind", [AttributeError, KeyError, TypeError, ValueError])
def test_a_users_own_exception_is_no_damage(kind, tmp_path):
    archive, file = s3store.Archive(Furnished().cold()), tmp_path / "file"

    def fail(*_):
        raise mine

    for use in (
        lambda: archive.conversations.update("x", fail),
        lambda: archive.conversations.read("x", last=fail),
        lambda: archive.artifacts.get_file("x", "a", file, progress=fail),
        lambda: archive.outputs.get_file("o", file, conversation_id="x", progress=fail),
        lambda: archive.artifacts.put_file("x", "a", __file__, progress=fail),
        lambda: archive.stores.open("x").transact(fail),
        lambda: archive.conversations.pop("x", check=fail),
        lambda: archive.runs.upsert("x", fail),
    ):
        mine = kind("mine")
        with pytest.raises(kind) as raised:
            use()
        assert raised.value is mine
    with pytest.raises(TypeError):
        archive.artifacts.get_file("x", "a", None)


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError])
@pytest.mark.parametrize(
    ("planted_in", "kind"),
    [
        ("journal.head._check", "stores"),
        ("journal.layer.check_index", "stores"),
        ("journal.segments._guide", "stores"),
        ("journal.delta._apply_dict", "runs"),
        ("collections.conversations.moment", "conversations"),
        ("collections.artifacts._ranges", "conversations"),
        ("collections.runs.collection.moment", "runs"),
    ],
)
def test_a_bug_in_a_read_is_no_damage(victim, planted_in, kind, error):
    with (
        patch(f"s3store.{planted_in}", side_effect=error("bug")),
        pytest.raises(error, match="bug"),
    ):
        victim.read(kind)


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError])
def test_a_bug_in_a_write_is_no_damage_and_writes_nothing(victim, error):
    archive, before = s3store.Archive(victim.cold()), victim.read("conversations")
    bug = patch("s3store.collections.conversations._store", side_effect=error("bug"))
    with bug, pytest.raises(error, match="bug"):
        archive.conversations.append("x", "new")
    assert victim.read("conversations") == before


@pytest.mark.parametrize(
    ("kind", "name", "replace_something"),
    [
        ("conversations", "conversation", lambda a: a.conversations.replace("x", [1])),
        ("checkpoints", "thread", lambda a: a.checkpoints.save("x", 1, "t" * 3000)),
        ("stores", "store", lambda a: a.stores.open("x").update(k=1, last=1)),
    ],
)
def test_malformed_content_under_a_hold(kind, name, replace_something):
    def read_kept(archive):
        for item in archive.retention.kept(name, "x"):
            assert item.size is None or item.value
            if item.size is not None:
                archive.retention.kept_bytes(name, "x", item.id)

    victim, dice, blamed = Held(), random.Random(kind), Counter()
    head = victim.head(kind)
    for _ in range(FORGERIES):
        body = heads.encode(with_bad_content(dice, head))
        for use in read_kept, replace_something, lambda a: a.retention.release(name, "x"):
            blamed.update(victim.try_with(kind, body, use))
    assert [*blamed] == [address(kind)]
    assert blamed.total() > 10


@pytest.mark.slow
@pytest.mark.parametrize("kind", USES)
def test_upkeep_reports_malformed_content_and_erases_it(kind, tmp_path):
    victim, dice, failures = Furnished(), random.Random(kind), 0
    head = victim.head(kind)
    for n in range(FORGERIES // 10):
        with (
            victim.holding(
                victim.stored | {head_key(kind): heads.encode(with_bad_content(dice, head))}
            ),
            s3store.Archive(victim.cold()) as archive,
        ):
            copied, exported = archive.copy("memory://"), archive.export(tmp_path / str(n))
            for report in archive.check(read_data=True), copied, exported, archive.gc():
                failures += len(report.failures)
            archive.retention.clear()
            assert not archive.erase().failures
            assert not victim.head(kind).facts
    assert failures


LATER = {"later": [1, {"a": None}]}
USERS_OWN = ("metadata", "items", "writes", "logs")


def with_later_fields(body):
    """The head as a later release might write it, with a new field in every object of ours."""
    line, *values = frames.expand("", body, 2**20, padded=True).split(b"\n")
    header, lines = json.loads(line) | LATER, []
    for part in filter(None, map(header.get, ("facts", "lease", "hold"))):
        part |= LATER
    for name, section in header["sections"].items():
        sizes = section["inline"]["sizes"]
        for part in section, section["inline"], *section["segments"]:
            part |= LATER
        for number in (number for number, size in enumerate(sizes) if size):
            tree = json.loads(values.pop(0))
            if type(tree) is dict and name not in USERS_OWN:
                tree |= LATER
            lines.append(codec.dump_tree(tree))
            sizes[number] = len(lines[-1])
    return frames.compress(b"\n".join([codec.dump_tree(header), *lines, b""]))


@pytest.mark.parametrize("kind", USES)
def test_later_fields_stop_no_call_and_survive_every_write(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    victim = Furnished()
    sections = victim.head(kind).sections
    later = {head_key(kind): with_later_fields(victim.stored[head_key(kind)])}
    for use in USES[kind]:
        with victim.holding(victim.stored | later):
            with s3store.Archive(victim.cold()) as archive:
                use(archive)
            head = victim.head(kind)
        assert head.unknown == LATER and head.facts["later"] == LATER["later"]
        assert all(head.sections[name].unknown == LATER for name in sections)


@pytest.mark.parametrize("kind", ["conversations", "runs", "checkpoints", "stores"])
def test_later_fields_change_nothing_that_is_read(victim, kind):
    right = victim.read(kind)
    with victim.holding({head_key(kind): with_later_fields(victim.stored[head_key(kind)])}):
        assert victim.read(kind) == right


def test_later_fields_of_a_lease_a_hold_and_segments_are_carried_along():
    victim, key, backup = Victim(), head_key("runs"), s3store.open("memory://")
    archive = s3store.Archive(victim.cold())
    archive.retention.hold("run", "x")
    with archive.runs.lease("x"):
        victim.client.put(key, with_later_fields(victim.client.read(key, 0, 2**20)))
        archive.runs.update("x", state="FAILED")
        assert victim.head("runs").lease.unknown == LATER
    assert not archive.copy(backup).failures
    copied = Journal(backup._engine, address("runs")).read(lambda view: view.head)
    for head in victim.head("runs"), copied:
        documents = head.sections["documents"]
        assert documents.segments
        assert all(
            part.unknown == LATER for part in (head, head.hold, documents, *documents.segments)
        )


def zeros(size, declared):
    """A frame of a few kilobytes that expands to `size` bytes."""
    writer = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(declared)
    return b"".join([*(writer.compress(bytes(2**20)) for _ in range(size >> 20)), writer.flush()])


def bombs(victim):
    """Each is a name, and the objects of the run that it replaces."""
    kind, size = "runs", 2**29
    key, head, segment = head_key(kind), victim.head(kind), victim.segments(kind)[0]
    honest, unsized = zeros(size, size), zeros(size, declared=-1)
    at = honest.index(size.to_bytes(4, "little"))
    lying = honest[:at] + (500).to_bytes(4, "little") + honest[at + 4 :]
    body = victim.stored[segment.name]
    first, second = body[: segment.index_size], body[segment.index_size :]
    for name, frame in {"honest": honest, "unsized": unsized, "lying": lying}.items():
        yield f"{name} head", {key: frame}
        yield f"{name} segment", {segment.name: frame}
        yield f"{name} index", with_segment(head, segment, frame, second)
        yield f"{name} values", with_segment(head, segment, first, frame)
    yield "long head", {key: victim.stored[key].ljust(heads.MAX_BYTES + 1)}

    line, _, rest = frames.expand("", victim.stored[key], 2**20, padded=True).partition(b"\n")
    room = heads.MAX_BYTES - len(line + rest) - 100

    def stuffed(marker, item, closing=b""):
        filled = line.replace(marker, marker + item * (room // len(item)) + closing, 1)
        assert filled != line
        return {key: frames.compress(filled + b"\n" + rest, 1)}

    yield "bad positions", stuffed(b'"positions":[', b"-1,")
    yield "bad keys", stuffed(b'"keys":[', b"0,")
    yield "empty segments", stuffed(b'"segments":[', b"{},")
    yield "bad scope", stuffed(b'"scope":[', b"[],", b"0")
    yield "depth", stuffed(b'"scope":[', b"[")
    yield "empty lines", {key: frames.compress(line + b"\n" + rest + b"\n" * room, 1)}

    last = head.sections["documents"].end - 1
    patch = {"parent": last - 1, "base": 0}
    steps = ["dict", "data", ["dict", "log", ["list", -(2**62)]]]
    yield "own parent", with_document(head, patch | {"parent": last, "patch": []})
    yield "long drop", with_document(head, patch | {"patch": steps})
    deep = json.dumps(nested(600, leaf=0)).encode()
    yield "deep document", with_document(head, b'{"full":%b}' % deep)


def meet_bombs(archive, pipe):
    import resource

    victim = Victim()
    cases = [*bombs(victim)]
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + 400 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # Ends a loop, however slow the machine.
    outcomes = {}
    for name, objects in cases:
        with victim.holding(objects):
            outcomes[name] = outcome(lambda: victim.read("runs"))
    return outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on a process's memory")
def test_bombs_are_refused_under_a_memory_cap():
    with Worker(meet_bombs, {"url": "memory://"}) as worker:
        outcomes = worker.receive()
    assert outcomes == dict.fromkeys(outcomes, "damaged")
