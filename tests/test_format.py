"""A reader of formats 1 and 2 that follows docs/format.md, and imports nothing from s3store."""

import copy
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

from tests.fixtures import contents, contents_2
from tests.strategies import exact
from tests.support.folders import Link, Program

REPOSITORY = Path(__file__).parents[1]
FORMAT_1 = REPOSITORY / "tests/fixtures/format-1"
met = Counter()
"""The features of the format that the reader has come across."""


def microseconds(time):
    return int(time) * 10**6 + round(time % 1 * 1e6)


def digest(text):
    return "_" + sha256(text.encode(errors="surrogatepass")).hexdigest()[:40]


def slug(id):
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", id)
    return id if plain and not re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", id) else digest(id)


def path_slug(id):
    """The slug of a namespace of memories."""
    hashes = [digest(text)[1:] for text in (*id.split(".")[:6], id)]
    return "".join(hash[:6] for hash in hashes[:-1]) + "-" + hashes[-1][:32]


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
        met["loan"] += 1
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


def slug_of(kind, head):
    return (path_slug if kind == "memories" else slug)(head["id"])


class Journal:
    def __init__(self, scope, body):
        self.scope, self.sections = scope, {}
        first, *rest = unzstd(body).split(b"\n")
        self.head, lines = value(first), iter(rest)
        assert self.head["format"] in (1, 2)
        assert len(body) % 2 == (0 if self.head["by_user"] else 1)
        met.update(name for name in ("epoch", "lease", "hold") if self.head[name])
        for waiter in (self.head["lease"] or {}).get("waiting", ()):
            met["waiter"] += waiter.keys() == {"token", "holder"}
        for name, section in self.head["sections"].items():
            rows = {}
            for newer in [*map(self.segment, section["segments"]), layer(section["inline"], lines)]:
                for position in newer.keys() & rows.keys():
                    met["replaced row" if newer[position][1] else "deleted row"] += 1
                rows |= newer
            start = dict(section.get("gaps", [])).get(0, 0)
            met["gap"] += start > 0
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
            met["block"] += 1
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
        for key, line, names in self.sections.get(section, {}).values():
            for name in names:
                fields, body = found[key] = value(line), (self.scope / name).read_bytes()
                assert (fields["size"], fields["sha256"]) == (len(body), sha256(body).hexdigest())
        return found

    def trees(self, section):
        """Key -> the row's JSON, with its tags unread."""
        return {key: json.loads(line) for key, line, _ in self.sections.get(section, {}).values()}

    def kept(self, reason):
        """The section, key, value and blob, if any, of each row that is kept for this reason."""
        name = f"kept.{reason}"
        blobs = self.blobs(name)
        for id, row in self.trees(name).items():
            met["kept as a document"] += "ref" in row
            tree = (
                self.document(row["ref"][1], f"{name}.documents") if "ref" in row else row["value"]
            )
            yield row["section"], untag(row["key"]), untag(tree), blobs.get(id, (None, None))[1]

    def write(self, tree):
        """The value of a pending write."""
        match tree:
            case ["$shared", reference, rest, loans]:
                met["shared write"] += 1
                tree = repaid(self.document(reference[1]), rest, loans)
        return untag(tree)

    def document(self, position, section="documents"):
        stored = json.loads(self.sections[section][position][1])
        if "full" in stored:
            return stored["full"]
        parent = self.document(stored["parent"], section)
        return repaid(parent, patched(parent, stored["patch"]), stored.get("loans", []))

    def check_markers(self, kind, ranks):
        assert self.head["marks"].keys() == ranks.keys()
        for index, name in self.head["marks"].items():
            rank = ranks[index]
            assert name.startswith(f"marks/{kind}/{index}/{rank:017d}~{slug_of(kind, self.head)}~")
            assert (self.scope / name).read_bytes() == b""


def conversation(journal):
    def message(fields):
        ids = fields.get("part_ids") or map(str, range(len(fields["parts"])))
        return fields["data"], dict(zip(ids, fields["parts"], strict=True))

    def versions(name, current):
        runs = [run if isinstance(run, list) else [run, run] for run in current[0]["kept"]]
        met["run of versions"] += any(first < last for first, last in runs)
        numbers = [number for first, last in runs for number in range(first, last + 1)]
        kept = [journal.blobs("previous")[f"{name}@{number}"] for number in numbers]
        return [(fields["content_type"], body) for fields, body in [*kept, current]]

    def filename(name, fields):
        if (claimed := fields.get("filename")) is None:
            return name
        tail = re.sub(r"[^A-Za-z0-9.-]+", "_", claimed)[-100:].strip(".") or "_"
        assert name == f"_/{digest(claimed)[1:33]}/{tail}"
        return claimed

    artifacts = sorted(journal.blobs("artifacts").items())
    found = {
        "metadata": journal["metadata"],
        "messages": {id: message(fields) for id, fields in journal["messages"].items()},
        "dropped": [
            *((key.partition(":")[2], m["data"]) for key, m in journal["dropped"].items()),
            *((key, m["data"]) for _, key, m, _ in journal.kept("rewind")),
        ],
        "artifacts": {filename(name, row[0]): versions(name, row) for name, row in artifacts},
        "outputs": {id: output(body)[1] for id, (_, body) in journal.blobs("outputs").items()},
        "hold": journal.head["hold"] and journal.head["hold"]["reason"],
    }
    return found | {"items": journal["items"]} if journal["items"] else found


def workspace(journal):
    """The message and the tree of each snapshot, oldest first."""
    packs = {id: fields.get("data") for id, fields in journal["file_packs"].items()}
    packs |= {id: body for id, (_, body) in journal.blobs("file_packs").items()}

    def content(entry):
        if entry["kind"] != "file":
            return Link(entry["target"]) if entry["kind"] == "link" else None
        body = b"".join(unzstd(packs[id][at : at + n]) for id, at, n in entry.get("pieces", ()))
        assert (len(body), sha256(body).hexdigest()) == (entry.get("size", 0), entry["sha256"])
        return Program(body) if entry.get("executable") else body

    tree, found = journal["files"], []
    for id, fields in reversed(journal["snapshots"].items()):
        found.append((fields["after"]["message"], {p: content(tree[p]) for p in sorted(tree)}))
        tree = {p: entry for p, entry in (tree | dict(journal["file_undo"][id])).items() if entry}
    return found[::-1]


def plan(journal):
    fields = journal["plan"]["plan"]
    rank = microseconds(journal.head["facts"]["created"])
    journal.check_markers("plans", {digest(fields["query"]): rank})
    return fields["query"], fields["data"]


def run(journal):
    facts = journal.head["facts"]
    rank = 10**17 - 1 - microseconds(facts["created"])
    ranks = {"created" if "changed" in facts else "all": rank, facts["state"].lower(): rank}
    if "changed" in facts:
        ranks[f"became-{facts['state'].lower()}"] = 10**17 - 1 - microseconds(facts["changed"])
        for link in filter(lambda link: facts[f"{link}_id"], ["conversation", "parent"]):
            ranks[f"{link}-{digest(facts[f'{link}_id'])[1:33]}"] = rank
    journal.check_markers("runs", ranks)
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
    logs, writes, found = journal["logs"], {}, {}
    for key, tree in journal.trees("writes").items():
        owner, _, name = key.partition("\t")
        if name:
            writes.setdefault(owner, {})[value(name)] = journal.write(tree)

    def log(key, length):
        source, start = logs[key]
        shared = log(source, min(start, length)) if source else []
        return shared + [logs[f"{key}\t{n}"] for n in range(start + 1, length + 1)]

    def key_of(*parts):
        return json.dumps(parts, separators=(",", ":"), ensure_ascii=False)

    bound = journal.head["facts"].get("by_id_below", 0)
    rows = [(at, value(line)) for at, (_, line, _) in journal.sections["checkpoints"].items()]
    by_id = sorted((c for at, c in rows if at < bound), key=lambda c: c["id"])
    met["ordered by id"] += bool(by_id)
    for c in [*by_id, *(c for at, c in rows if at >= bound)]:
        key = key_of(c["namespace"], c["id"])
        assert journal["checkpoints"][key] == c
        found[c["namespace"], c["id"]] = (
            c["parent"],
            untag(journal.document(c["ref"][1])),
            writes.get(key, {}),
            {name: log(key_of(c["namespace"], name), n) for name, n in c["logs"].items()},
        )
    assert {name: row["id"] for name, row in journal["latest"].items()} == dict(found.keys())
    return found


def memories(journal):
    """Key -> the value, its vectors, and whether it will expire."""
    journal.check_markers("memories", {f"{journal.head['id']}.".encode()[:96].hex(): 0})
    deadlines, found = journal["deadlines"], {}
    assert all(journal.head["facts"]["expires"] <= deadline for deadline in deadlines.values())
    for key, item in journal["memories"].items():
        dimensions, floats = journal["vectors"].get(key, (1, b""))
        assert (item["ttl"] is not None) == (key in deadlines)
        found[key] = (
            item["value"],
            [*struct.iter_unpack(f"<{dimensions}f", floats)],
            key in deadlines,
        )
    return found


def writers(journal):
    """Line -> whether the writer that last moved it has been overtaken."""

    def revision(line):
        lines = {key: text for key, text, _ in journal.sections.get("metadata", {}).values()}
        return sha256(lines[line]).hexdigest()[:16] if line else journal.head["facts"]["version"]

    stamps = journal["writers"].items()
    return {line: "last" if at == revision(line) else "overtaken" for line, (_, at) in stamps}


def held(journal):
    """What a hold has kept: of each row, the part that a user gave."""
    content = {
        "messages": lambda fields, _: fields["data"],
        "checkpoints": lambda fields, _: fields["state"],
        "artifacts": lambda _, blob: blob,
        "outputs": lambda _, blob: output(blob)[1],
    }
    return [(name, key, content[name](*rest)) for name, key, *rest in journal.kept("hold")]


def attempts(journal):
    rows, found = journal.trees("attempts"), []
    for key, row in rows.items():
        if "\t" in key:
            token, owner, name = key.split("\t")
            found.append((untag(rows[token]), value(owner), value(name), journal.write(row[1])))
    return found


def tickets(journal):
    assert all(n <= journal.head["facts"]["issued"] for n in journal["tickets"].values())
    return journal["tickets"]


def policy(journal):
    """The rules that differ from their defaults."""
    return {k: v for k, v in journal.head["facts"].items() if v != {"trash": 604_800}.get(k)}


PARTS = writers, held, attempts, tickets, workspace
KINDS = {
    "memories": memories,
    "conversations": conversation,
    "plans": plan,
    "runs": run,
    "checkpoints": thread,
    "stores": lambda journal: journal["items"],
    "reserved": lambda journal: journal["items"],
    "retention": policy,
}


def read(scope, slugs=()):
    """(scope, kind, id) -> record, for a scope's folder and all inside it."""
    records = {}
    for path in scope.glob("heads/*/*"):
        if path.name == "order.hints":
            met["hints"] += 1
        elif len(body := path.read_bytes()) == 192:
            met["tombstone"] += 1
            assert value(unzstd(body)).keys() == {"format", "seq", "epoch", "commits", "top"}
        elif (journal := Journal(scope, body)).head["facts"]:
            names, kind, id = tuple(journal.head["scope"]), path.parent.name, journal.head["id"]
            assert (*map(slug, names), slug_of(kind, journal.head)) == (*slugs, path.name)
            records[names, kind, id] = KINDS[kind](journal)
            for part in PARTS:
                if found := part(journal):
                    records[names, kind, id, part.__name__] = found
    for path in sorted(scope.glob("outputs/*")):  # The highest key of an id comes last.
        if path.name.endswith(("-is-deleted", "-is-expired")):
            met[path.name.rpartition("-")[2] + " output"] += path.read_bytes() == b""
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


def generated(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp(program) / "archive"
    command = [sys.executable, "-m", f"tests.fixtures.{program}", folder]
    subprocess.run(command, cwd=REPOSITORY, check=True, timeout=300)
    return folder


@pytest.fixture(params=["committed", "written now"])
def folder(request, tmp_path_factory):
    return FORMAT_1 if request.param == "committed" else generated("generate", tmp_path_factory)


@pytest.fixture(scope="module")
def additions(tmp_path_factory):
    """An archive with all that format 2 adds to format 1."""
    return generated("generate_2", tmp_path_factory)


def check_holds(folder, records):
    met.clear()
    found = read(folder)
    assert found.keys() == records.keys()
    for key, record in records.items():
        assert exact(found[key]) == exact(record), key


def test_the_specification_is_enough_to_read_an_archive(folder):
    check_holds(folder, contents.RECORDS)
    assert {*+met} - {"gap"} == {
        *TAGS,
        *("text patch", "removed key", "moved key"),
        *("kept items", "dropped items", "inserted items", "changed item"),
        *("segment", "replaced row", "deleted row", "tombstone", "epoch", "lease", "hold"),
        *("several blocks", "superseded output"),
    }


def test_the_specification_is_enough_to_read_what_format_2_adds(additions):
    check_holds(additions, contents_2.RECORDS)
    assert {*+met} >= {
        *("block", "gap", "hints", "waiter", "run of versions", "kept as a document"),
        *("loan", "shared write", "ordered by id", "deleted output", "expired output"),
    }


def test_the_specification_names_every_stored_field(additions):
    text = (REPOSITORY / "docs/format.md").read_text(encoding="utf-8")
    words = set(re.findall(r"[$\w]+", " ".join(re.findall(r"`[^`\n]+`", text))))
    names = {*TAGS, *KINDS}
    for path in [*FORMAT_1.glob("heads/*/*"), *additions.glob("heads/*/*")]:
        if path.name == "order.hints":
            continue
        head = value(unzstd(path.read_bytes()).partition(b"\n")[0])
        names.update(head, *(head.get(name) or () for name in ("facts", "lease", "hold")))
        for name, section in head.get("sections", {}).items():
            names.update(name.split("."), section, section["inline"], *section["segments"])
    assert names - words == set()


def trashed(journal):
    """Each entry of the journal's trash, and its content as a journal."""
    for id, entry in journal["trash"].items():
        content = copy.copy(journal)
        content.head = journal.head | {"facts": entry["facts"], "hold": None}
        content.sections = {
            name: journal.sections.get(f"trash.{id}.{name}") for name in entry["ends"]
        }
        if entry["rows"]:
            first, *rows = (journal.sections["trash.rows"][at] for at in range(*entry["rows"]))
            for name, positions in value(first[1]).items():
                own = [(key.removeprefix(f"{id}\t{name}\t"), *rest) for key, *rest in rows]
                content.sections[name] = dict(zip(positions, own, strict=False))
                rows = rows[len(positions) :]
        yield entry, content


def test_the_specification_is_enough_to_read_the_trash(tmp_path):
    program = """if True:
        import s3store, sys, time
        with s3store.open(sys.argv[1]) as archive:
            archive.conversations.append("c", "x" * 200_000, id="m")
            archive.artifacts.put("c", "file", b"bytes", "text/plain")
            archive.outputs.save("o", "text")
            for n in range(3):
                archive.checkpoints.save("t", n, {"n": n}, parent=n - 1 if n else None)
            archive.retention.set(conversations="1ms", outputs="1ms", keep_checkpoints=1)
            time.sleep(0.01)
            archive.gc()"""
    subprocess.run([sys.executable, "-c", program, tmp_path], cwd=REPOSITORY, check=True)
    chat, steps = (
        (tmp_path / "heads" / key).read_bytes() for key in ("conversations/c", "checkpoints/t")
    )
    assert (len(chat) % 256, len(steps) % 256) == (255, 253)
    [(entry, content)] = trashed(Journal(tmp_path, chat))
    assert conversation(content)["messages"] == {"m": ("x" * 200_000, {})}
    assert conversation(content)["artifacts"] == {"file": [("text/plain", b"bytes")]}
    [(entry, content)] = trashed(Journal(tmp_path, steps))
    states = [content.document(saved["ref"][1]) for saved in content["checkpoints"].values()]
    assert (entry["part"], states) == (2, [{"n": 0}, {"n": 1}])
    [path] = tmp_path.glob("trash/outputs/o~*")
    assert output(path.read_bytes())[1] == "text"
    assert path.name.endswith(f"-{1000:017d}")
    text = (REPOSITORY / "docs/format.md").read_text(encoding="utf-8")
    assert [name for name in entry if f"`{name}`" not in text] == []
