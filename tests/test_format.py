"""A reader of formats 1 and 2 that follows docs/format.md, and imports nothing from s3store."""

import json
import re
import struct
import subprocess
import sys
from base64 import b64decode
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from hashlib import sha256
from operator import getitem
from pathlib import Path
from uuid import UUID
from zlib import crc32
from zoneinfo import ZoneInfo

import pytest
import zstandard

from tests.fixtures.contents import RECORDS
from tests.strategies import exact

REPOSITORY = Path(__file__).parents[1]
met = Counter()
"""The features of the format that the reader has come across."""


def microseconds(time):
    return int(time) * 10**6 + round(time % 1 * 1e6)


def digest(text):
    return "_" + sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


def slug(id):
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", id)
    return id if plain and not re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", id) else digest(id)


def unzstd(frame):
    assert zstandard.get_frame_parameters(frame).has_checksum
    return zstandard.ZstdDecompressor().decompress(frame)


def clock(kind):
    def parse(text, zone=None, fold=0):
        moment = kind.fromisoformat(text).replace(fold=fold)
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment

    return parse


TAGS = {
    "$list": lambda *items: list(items),
    "$tuple": lambda *items: items,
    "$set": lambda *items: set(items),
    "$frozenset": lambda *items: frozenset(items),
    "$dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "$str": lambda *pieces: "".join(chr(p) if isinstance(p, int) else p for p in pieces),
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$bytes": b64decode,
    "$bytearray": lambda text: bytearray(b64decode(text)),
    "$datetime": clock(datetime),
    "$time": clock(time),
    "$date": date.fromisoformat,
    "$timedelta": timedelta,
    "$decimal": Decimal,
    "$uuid": UUID,
}


def untag(tree):
    if isinstance(tree, dict):
        return {key: untag(item) for key, item in tree.items()}
    if not isinstance(tree, list):
        return tree
    items = [untag(item) for item in tree]
    if tree and isinstance(tree[0], str) and tree[0].startswith("$"):
        met[tree[0]] += 1
        return TAGS[tree[0]](*items[1:])
    return items


def value(line):
    return untag(json.loads(line))


def patched(tree, patch):
    match patch:
        case []:
            return tree
        case ["=", new]:
            return new
        case ["text", length, suffix]:
            met["text patch"] += 1
            assert len(tree) == length
            return tree + suffix
        case ["dict", *steps]:
            tree = dict(tree)
            for key, step in zip(steps[::2], steps[1::2], strict=True):
                if step is None:
                    met["removed key"] += 1
                    del tree[key]
                elif step == "end":
                    met["moved key"] += 1
                    tree[key] = tree.pop(key)
                else:
                    tree[key] = patched(tree.get(key), step)
            return tree
        case ["list", *steps]:
            old, new = list(tree), []
            for step in steps:
                if isinstance(step, int):
                    met["kept items" if step > 0 else "dropped items"] += 1
                    new += old[: max(step, 0)]
                    del old[: abs(step)]
                elif step[0] == "+":
                    met["inserted items"] += 1
                    new += step[1:]
                else:
                    met["changed item"] += 1
                    new.append(patched(old.pop(0), step))
            assert not old
            return new
    raise AssertionError(patch)


def repaid(lender, tree, loans):
    for to, source, patch in loans:
        tree = [json.loads(json.dumps(tree))]
        *way, last = 0, *to
        reduce(getitem, way, tree)[last] = patched(reduce(getitem, source, lender), patch)
        [tree] = tree
    return tree


def output(body):
    """The index and the text."""
    [n] = struct.unpack("<I", body[-4:])
    assert body[-n - 8 : -n] == struct.pack("<II", 0x184D2A53, n)
    index, text, at = value(unzstd(body[-n:-4])), b"", 0
    met["several blocks"] += len(index["blocks"]) > 1
    for stored, size, newlines, crc in index["blocks"]:
        block = unzstd(frame := body[at : at + stored])
        assert (len(block), block.count(b"\n"), crc32(frame)) == (size, newlines, crc)
        text, at = text + block, at + stored
    assert (index["format"], index["size"], at) == (1, len(text), len(body) - n - 8)
    return index, text.decode(errors="surrogatepass")


def layer(index, lines):
    """Position -> (key, line, the blobs' keys). A deletion's line is empty."""
    rows = {}
    for position, key, size in zip(index["positions"], index["keys"], index["sizes"], strict=True):
        line = next(lines) if size else b""
        assert len(line) == size
        rows[position] = key, line, index["objects"].get(str(position), [])
    return rows


class Journal:
    def __init__(self, scope, body):
        self.scope, self.sections = scope, {}
        first, *rest = unzstd(body).split(b"\n")
        self.head, lines = value(first), iter(rest)
        assert self.head["format"] in (1, 2)
        assert len(body) % 2 == (0 if self.head["by_user"] else 1)
        met.update(name for name in ("epoch", "lease", "hold") if self.head[name])
        for name, section in self.head["sections"].items():
            rows = {}
            for newer in [*map(self.segment, section["segments"]), layer(section["inline"], lines)]:
                for position in newer.keys() & rows.keys():
                    met["replaced row" if newer[position][1] else "deleted row"] += 1
                rows |= newer
            start = dict(section.get("gaps", [])).get(0, 0)
            self.sections[name] = {
                at: rows[at] for at in sorted(rows) if rows[at][1] and at >= start
            }
            assert len(self.sections[name]) == section["count"]
        assert list(lines) == [b""]

    def segment(self, about):
        met["segment"] += 1
        body = (self.scope / about["name"]).read_bytes()
        first, second = body[: about["index_size"]], body[about["index_size"] :]
        assert (crc32(first), crc32(second)) == (about["index_crc"], about["values_crc"])
        index, lines = value(unzstd(first)), []
        for count, size, crc in index.get("blocks", ()):
            frame, second = second[:size], second[size:]
            own_index, *values = unzstd(frame).split(b"\n")
            assert (len(value(own_index)["keys"]), crc32(frame)) == (count, crc)
            lines += values[:-1]
        rows = layer(index, iter(lines if "blocks" in index else unzstd(second).split(b"\n")))
        weights = (len(k) + len(v) + 32 + len("".join(blobs)) for k, v, blobs in rows.values())
        found = {"size": len(body), "rows": len(rows), "weight": sum(weights)}
        assert about == about | found | {"low": min(rows), "high": max(rows)}
        return rows

    def __getitem__(self, section):
        return {key: value(line) for key, line, _ in self.sections.get(section, {}).values()}

    def blobs(self, section):
        """Key -> (the row's value, the blob's bytes)."""
        found = {}
        for key, line, [name] in self.sections.get(section, {}).values():
            fields, body = found[key] = value(line), (self.scope / name).read_bytes()
            assert (fields["size"], fields["sha256"]) == (len(body), sha256(body).hexdigest())
        return found

    def document(self, position):
        stored = json.loads(self.sections["documents"][position][1])
        if "full" in stored:
            return stored["full"]
        parent = self.document(stored["parent"])
        return repaid(parent, patched(parent, stored["patch"]), stored.get("loans", []))

    def check_markers(self, kind, indexes, rank):
        assert self.head["marks"].keys() == indexes
        for index, name in self.head["marks"].items():
            assert name.startswith(f"marks/{kind}/{index}/{rank:017d}~{slug(self.head['id'])}~")
            assert (self.scope / name).read_bytes() == b""


def conversation(journal):
    def message(fields):
        ids = fields.get("part_ids") or map(str, range(len(fields["parts"])))
        return fields["data"], dict(zip(ids, fields["parts"], strict=True))

    def versions(name, current):
        runs = [run if isinstance(run, list) else [run, run] for run in current[0]["kept"]]
        numbers = [number for first, last in runs for number in range(first, last + 1)]
        kept = [journal.blobs("previous")[f"{name}@{number}"] for number in numbers]
        return [(fields["content_type"], body) for fields, body in [*kept, current]]

    artifacts = sorted(journal.blobs("artifacts").items())
    return {
        "metadata": journal["metadata"],
        "messages": {id: message(fields) for id, fields in journal["messages"].items()},
        "dropped": [
            *((key.partition(":")[2], m["data"]) for key, m in journal["dropped"].items()),
            *((kept["key"], kept["value"]["data"]) for kept in journal["kept.rewind"].values()),
        ],
        "artifacts": {name: versions(name, current) for name, current in artifacts},
        "outputs": {id: output(body)[1] for id, (_, body) in journal.blobs("outputs").items()},
        "hold": journal.head["hold"] and journal.head["hold"]["reason"],
    }


def plan(journal):
    fields = journal["plan"]["plan"]
    rank = microseconds(journal.head["facts"]["created"])
    journal.check_markers("plans", {digest(fields["query"])}, rank)
    return fields["query"], fields["data"]


def run(journal):
    facts = journal.head["facts"]
    rank = 10**17 - 1 - microseconds(facts["created"])
    journal.check_markers("runs", {"all", facts["state"].lower()}, rank)
    saves = [untag(journal.document(n)) for n in range(facts["latest"][1] + 1)]
    assert [save["version"] for save in saves] == [*range(facts["first"], facts["version"] + 1)]
    return {
        "history": [(save["state"], save["data"]) for save in saves],
        "plan_id": saves[-1]["plan_id"],
        "tool_calls": {
            id: (c["tool_name"], c["output"]) for id, c in journal["tool_calls"].items()
        },
        "values": {name: fields["value"] for name, fields in journal["values"].items()},
    }


def thread(journal):
    logs, writes, found = journal["logs"], journal["writes"], {}

    def log(key, length):
        source, start = logs[key]
        shared = log(source, min(start, length)) if source else []
        return shared + [logs[f"{key}\t{n}"] for n in range(start + 1, length + 1)]

    def key_of(*parts):
        return json.dumps(parts, separators=(",", ":"), ensure_ascii=False)

    for key, c in journal["checkpoints"].items():
        assert key == key_of(c["namespace"], c["id"])
        found[c["namespace"], c["id"]] = (
            c["parent"],
            untag(journal.document(c["ref"][1])),
            {value(k.partition("\t")[2]): v for k, v in writes.items() if k.startswith(f"{key}\t")},
            {name: log(key_of(c["namespace"], name), n) for name, n in c["logs"].items()},
        )
    assert {name: row["id"] for name, row in journal["latest"].items()} == dict(found.keys())
    return found


KINDS = {
    "conversations": conversation,
    "plans": plan,
    "runs": run,
    "checkpoints": thread,
    "stores": lambda journal: journal["items"],
    "reserved": lambda journal: journal["items"],
    "retention": lambda journal: {k: v for k, v in journal.head["facts"].items() if v is not None},
}


def read(scope, slugs=()):
    """(scope, kind, id) -> record, for a scope's folder and all inside it."""
    records = {}
    for path in scope.glob("heads/*/*"):
        if len(body := path.read_bytes()) == 192:
            met["tombstone"] += 1
            assert value(unzstd(body)).keys() == {"format", "seq", "epoch", "commits", "top"}
        elif (journal := Journal(scope, body)).head["facts"]:
            names, kind, id = tuple(journal.head["scope"]), path.parent.name, journal.head["id"]
            assert (*map(slug, names), slug(id)) == (*slugs, path.name)
            records[names, kind, id] = KINDS[kind](journal)
    for path in sorted(scope.glob("outputs/*")):  # The highest key of an id comes last.
        if path.name.endswith(("-is-deleted", "-is-expired")):
            here = slugs, "outputs", path.name.partition("~")[0]
            records = {
                k: v
                for k, v in records.items()
                if (tuple(map(slug, k[0])), k[1], slug(k[2])) != here
            }
            continue
        index, text = output(path.read_bytes())
        assert re.fullmatch(rf"{slug(index['id'])}~\d{{17}}-[0-9a-f]{{16}}", path.name)
        key = tuple(index["scope"]), "outputs", index["id"]
        met["superseded output"] += key in records
        records[key] = text
    for child in scope.glob("scopes/*"):
        records |= read(child, (*slugs, child.name))
    return records


@pytest.fixture(params=["committed", "written now"])
def folder(request, tmp_path):
    if request.param == "committed":
        return REPOSITORY / "tests/fixtures/format-1"
    command = [sys.executable, "-m", "tests.fixtures.generate", tmp_path / "archive"]
    subprocess.run(command, cwd=REPOSITORY, check=True, timeout=300)
    return tmp_path / "archive"


def test_the_specification_is_enough_to_read_an_archive(folder):
    met.clear()
    found = read(folder)
    assert found.keys() == RECORDS.keys()
    for key, record in RECORDS.items():
        assert exact(found[key]) == exact(record), key
    assert {*+met} == {
        *TAGS,
        *("text patch", "removed key", "moved key"),
        *("kept items", "dropped items", "inserted items", "changed item"),
        *("segment", "replaced row", "deleted row", "tombstone", "epoch", "lease", "hold"),
        *("several blocks", "superseded output"),
    }


def test_the_specification_is_enough_to_read_blocks_and_gaps(tmp_path):
    program = (
        "import s3store, sys; queue = s3store.open(sys.argv[1]).stores.open('q');"
        "queue.update({str(n): 'x' * 1000 for n in range(1000)}); del queue['0'];"
        "queue['large'] = 'y' * 200_000"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=REPOSITORY, check=True)
    journal = Journal(tmp_path, (tmp_path / "heads/stores/q").read_bytes())
    items = journal.head["sections"]["items"]
    assert items["gaps"] == [[0, 1]]
    assert "blocks" in value(unzstd((tmp_path / items["segments"][0]["name"]).read_bytes()))
    assert [*journal["items"]] == [*map(str, range(1, 1000)), "large"]


def test_the_specification_is_enough_to_read_borrowed_parts(tmp_path):
    program = (
        "import s3store, sys; threads = s3store.open(sys.argv[1]).checkpoints;"
        "chat = [str(n) * 500 for n in range(9)]; threads.save('t', 'a', {'chat': chat});"
        "threads.save('t', 'b', {'in': [chat[1:]]}, namespace='sub');"
        "threads.add_writes('t', 'a', {'out': {'chat': [*chat, 'hi']}})"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=REPOSITORY, check=True)
    journal = Journal(tmp_path, (tmp_path / "heads/checkpoints/t").read_bytes())
    chat = [str(n) * 500 for n in range(9)]
    assert "loans" in json.loads(journal.sections["documents"][1][1])
    assert journal.document(1) == {"in": [chat[1:]]}
    tag, ref, rest, loans = json.loads(journal.sections["writes"][1][1])
    assert tag == "$shared"
    assert repaid(journal.document(ref[1]), rest, loans) == {"chat": [*chat, "hi"]}


def test_the_specification_names_every_stored_field():
    text = (REPOSITORY / "docs/format.md").read_text(encoding="utf-8")
    words = set(re.findall(r"[$\w]+", " ".join(re.findall(r"`[^`\n]+`", text))))
    names = {*TAGS, *KINDS}
    scope = REPOSITORY / "tests/fixtures/format-1"
    for path in scope.glob("heads/*/*"):
        head = value(unzstd(path.read_bytes()).partition(b"\n")[0])
        names.update(head, *(head.get(name) or () for name in ("facts", "lease", "hold")))
        for name, section in head.get("sections", {}).items():
            names.update([name], section, section["inline"], *section["segments"])
    assert names - words == set()
