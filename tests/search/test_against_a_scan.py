"""Search equals a plain scan, whatever has happened to the records and to the catalog.

The scan reads through the collections and has its own idea of a word, so it shares no code with
search. SEARCH_SEEDS=200 runs more seeds.
"""

import os
import random
import re
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from uuid import uuid4

import pytest

import s3store
from s3store import NotFoundError, Plan, ToolCall
from tests.support.stored import keys, lose, zero

pytest.importorskip("pyarrow")

SEEDS = range(int(os.environ.get("SEARCH_SEEDS", "4")))
SCOPES = [(), ("acme",), ("acme", "Ann B."), ("acme2",)]
IDS = ["a", "b", "Ünusual id"]
SPELLINGS = {
    "muller": ["Müller", "MULLER"],
    "strasse": ["Straße", "strasse"],
    "refund": ["refund", "Refund"],
    "退 款": ["退款"],
    **{word: [word] for word in ["late", "4711", "12", "rare", "rarer", "rarest"]},
}
WEIGHTS = [9, 9, 9, 4, 4, 3, 2, 1, 0.5, 0.2]
KINDS = ["conversation", "thread", "run", "plan", "output", "message", "artifact", "tool_call"]


def plain_words(text):
    text = text.lower().replace("ü", "u").replace("ß", "ss")
    return " ".join(["", *re.findall(r"[a-z0-9]+|[退款]", text), ""])


def plain_scan(root):
    """The text and the time of everything searchable, by where it is."""
    found = {}
    for scope in SCOPES:
        archive = root.scope(*scope)

        def note(kind, id, item_kind, item, text, time, scope=scope):
            found[scope, kind, id, item_kind, item] = plain_words(text), time

        for id in (chat.id for chat in archive.conversations.iter()):
            for m in archive.conversations.messages(id):
                note("conversation", id, "message", m.id, m.data["content"], m.created_at)
            for info in archive.artifacts.list(id):
                text = f"{info.name} {archive.artifacts.get(id, info.name).data.decode()}"
                note("conversation", id, "artifact", info.name, text, info.updated_at)
            for info in archive.outputs.iter(conversation_id=id):
                text = archive.outputs.get(info.id, conversation_id=id)
                note("conversation", id, "output", info.id, text, info.saved_at)
        for id in (thread.id for thread in archive.checkpoints.iter()):
            for m in archive.readable(id, kind="thread"):
                note("thread", id, "message", m.id, m.text, m.created_at)
        for info in archive.outputs.iter():
            note("output", info.id, "output", info.id, archive.outputs.get(info.id), info.saved_at)
        for plan in archive.plans.iter():
            note("plan", plan.id, "plan", None, plan.query, plan.updated_at)
        for run in archive.runs.iter():
            note("run", run.id, "run", None, run.error or "", run.updated_at)
            for call in archive.runs.tool_calls(run.id):
                note("run", run.id, "tool_call", call.id, call.output, call.started_at)
    return found


class Killed(BaseException):
    pass


class Interrupted:
    """A bucket on which something happens just before or just after one of the next requests."""

    def __init__(self, bucket, requests, after, event):
        self._bucket, self._left, self._after, self._event = bucket, requests, after, event
        self._lock, self._is_dead = threading.Lock(), False

    def __getattr__(self, name):
        method = getattr(self._bucket, name)
        if name not in ("get", "read", "put", "swap", "delete", "page"):
            return method

        def request(*arguments, **options):
            with self._lock:
                if self._is_dead:
                    raise Killed
                self._left -= 1
                if self._left == 0 and not self._after:
                    self._happen()
                result = method(*arguments, **options)
                if self._left == 0 and self._after:
                    self._happen()
                return result

        return request

    def _happen(self):
        self._is_dead = self._event is None
        if self._is_dead:
            raise Killed
        self._event()


class World:
    def __init__(self, seed):
        self.draw, self.url = random.Random(seed), f"memory://{uuid4().hex}"
        self.root, self.numbers = self.open(), count()
        self.steady = None
        """What has not changed since a pass that spanned everything. None if no pass is known."""
        self.root.plans.save(Plan(id="first"))

    def open(self, **settings):
        return s3store.open(self.url, **settings)

    def words(self, most):
        chosen = self.draw.choices([*SPELLINGS], WEIGHTS, k=self.draw.randint(1, most))
        return [self.draw.choice(SPELLINGS[word]) for word in chosen]

    def text(self):
        return "".join(word + self.draw.choice([" ", ", ", "-", "\n"]) for word in self.words(5))

    def message(self, id=None):
        data = {"role": "user", "content": self.text()}
        return s3store.NewMessage(data, id=id or f"m{next(self.numbers)}")

    def write(self):
        draw, id, text = self.draw, self.draw.choice(IDS), self.text()
        archive = self.root.scope(*draw.choice(SCOPES))
        chats, name = archive.conversations, draw.choice(["late.md", "notes.md"])
        began = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=draw.randrange(3))
        call = ToolCall(id=draw.choice("xyz"), tool_name="t", output=text, started_at=began)

        def some_message():
            return draw.choice([m.id for m in chats.messages(id)] or ["none"])

        def step():
            said = []
            with suppress(NotFoundError):
                said = archive.checkpoints.get(id).state["messages"][draw.random() < 0.2 :]
            said = [*said, self.message().data | {"id": f"m{next(self.numbers)}"}]
            archive.checkpoints.save(id, f"s{next(self.numbers):05}", {"messages": said})

        writes = [
            (8, lambda: chats.extend(id, [self.message() for _ in range(draw.randint(1, 9))])),
            (3, lambda: chats.extend(id, [self.message(some_message())])),
            (2, lambda: chats.pop(id, some_message())),
            (1, lambda: chats.replace(id, [self.message()])),
            (1, lambda: chats.rewind(id, chats.messages(id)[:2])),
            (2, lambda: archive.artifacts.put(id, name, text, "text/markdown")),
            (1, lambda: archive.artifacts.delete(id, name)),
            (2, lambda: archive.outputs.save(id, text, conversation_id=draw.choice([None, id]))),
            (1, lambda: archive.outputs.delete(id, conversation_id=draw.choice([None, id]))),
            (3, lambda: archive.runs.upsert(id, error=self.text(), tool_calls=[call])),
            (1, lambda: archive.plans.save(Plan(id=id, query=text))),
            (3, step),
            (3, lambda: draw.choice([chats, archive.runs, archive.plans]).delete(id)),
            (0.5, lambda: archive.checkpoints.delete(id)),
            (0.3, self.root.scope(*draw.choice(SCOPES[1:])).erase),
        ]
        with suppress(NotFoundError):
            draw.choices([write for _, write in writes], [weight for weight, _ in writes])[0]()

    def whole_pass(self):
        for shard in self.draw.choice([[None], [None], ["0/2", "1/2"]]):
            assert self.open().index(shard=shard).ok
        self.steady = plain_scan(self.root)

    def interrupted_pass(self, event):
        archive = self.open()
        client, draw = archive._engine.client, self.draw
        client.bucket = Interrupted(client.bucket, draw.randint(1, 25), draw.random() < 0.5, event)
        with suppress(Killed):
            archive.index()

    def meanwhile(self):
        for _ in range(3):
            self.write()
        self.open().index()
        self.write()

    def damage(self):
        if stored := [key for key in keys(self.root) if "objects/catalogs/" in key]:
            self.draw.choice([zero, lose])(self.root, self.draw.choice(stored))
            self.steady = None

    def step(self):
        for _ in range(self.draw.randint(1, 8)):
            self.write()
        events = [
            (4, lambda: None),
            (4, self.whole_pass),
            (1, self.open().scope("acme").index),
            (3, lambda: self.interrupted_pass(None)),
            (3, lambda: self.interrupted_pass(self.meanwhile)),
            (1, lambda: self.open().gc(min_age=timedelta(0))),
            (0.5, self.damage),
        ]
        self.draw.choices([event for _, event in events], [weight for weight, _ in events])[0]()

    def compare(self, truth):
        draw = self.draw
        scope = draw.choice([(), *SCOPES])
        phrases = [" ".join(self.words(draw.choice([1, 1, 2]))) for _ in range(draw.randint(1, 2))]
        times = sorted(time for _, time in truth.values())
        since, until = (draw.choice(times) if draw.random() < 0.25 else None for _ in range(2))
        kinds = draw.sample(KINDS, 2) if draw.random() < 0.3 else None
        expected = {
            place
            for place, (text, time) in truth.items()
            if place[0][: len(scope)] == scope
            and all(plain_words(phrase) in text for phrase in phrases)
            and (since or time) <= time
            and not (until and time >= until)
            and (not kinds or place[1] in kinds or place[3] in kinds)
        }
        query, limit = " ".join(f'"{phrase}"' for phrase in phrases), draw.choice([2, 7, 50])
        archive = self.open(read_only=True).scope(*scope)
        for fresh in True, False:
            options = {"since": since, "until": until, "kinds": kinds, "fresh": fresh}
            hits = [*(page := archive.search(query, limit=limit, **options))]
            while page.cursor:
                assert len(page) == limit
                hits += (page := archive.search(query, limit=limit, cursor=page.cursor, **options))
            places = [(h.scope, h.kind, h.id, h.item_kind, h.item) for h in hits]
            assert len(places) == len(set(places)) and set(places) <= expected, query
            assert [h.time for h in hits] == sorted((truth[p][1] for p in places), reverse=True)
            required = expected if fresh else expected & (self.steady or {}).keys()
            assert set(places) >= required, (query, options)
        return len(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_search_equals_a_plain_scan(seed, monkeypatch):
    # Small slices, parts and blocks give a small archive the shape of a large one.
    monkeypatch.setattr("s3store.catalog.merging.PART_WEIGHT", 30_000)
    monkeypatch.setattr("s3store.catalog.merging._SMALLEST", 1000)
    monkeypatch.setattr("s3store.search.terms_writer._BLOCK_ITEMS", 4)
    monkeypatch.setattr("s3store.search.terms_writer._BLOCK_POSTINGS", 16)
    world, matches = World(seed), 0
    for _ in range(14):
        world.step()
        truth = plain_scan(world.root)
        world.steady = world.steady and dict(world.steady.items() & truth.items())
        matches += sum(world.compare(truth) for _ in range(3))
    assert matches > 20
