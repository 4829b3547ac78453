from uuid import uuid4

import pytest

import s3store
from s3store import CorruptError, TooLargeError, codec, names
from s3store.journal import documents
from s3store.journal.documents import Chains, Document
from s3store.journal.journal import Journal
from tests.support.prose import prose


def journal_of(options, **settings):
    engine = s3store.open(**options, **settings)._engine
    return Journal(engine, names.ROOT.address("checkpoints", "r"))


@pytest.fixture
def memory():
    return {"url": f"memory://{uuid4().hex}"}


def save(journal, tree, parent=None):
    def change(draft):
        draft.facts["created"] = 1.0
        return documents.save(draft, Document.of(tree, 2**30), parent)

    return journal.commit(change)


def save_line(journal, trees):
    refs = []
    for tree in trees:
        refs.append(save(journal, tree, refs[-1] if refs else None))
    return refs


def load(journal, ref):
    return journal.read(lambda view: documents.load(view, ref))


def rows(journal):
    return journal.read(lambda view: view["documents"].rows())


def growing(count):
    return [[prose(i) for i in range(n + 1)] for n in range(count)]


def test_branches_load_cold_and_without_a_cache(options):
    journal = journal_of(options, cache_bytes=0)
    trees = growing(3)
    refs = save_line(journal, trees)
    refs.append(save(journal, branch := [*trees[1], "branch"], refs[1]))
    assert [load(journal_of(options), ref) for ref in refs] == [*trees, branch]
    assert sum(row.size for row in rows(journal)) < 4000


def test_a_sliding_window_is_stored_and_read_in_proportion(memory):
    journal = journal_of(memory)
    trees = [[prose(i) for i in range(n, n + 10)] for n in range(200)]
    refs = save_line(journal, trees)
    sizes, window = [row.size for row in rows(journal)], len(codec.dump_tree(trees[0]))
    assert sum(sizes) < 2 * 200 * window / 10
    assert max(sum(sizes[ref.base : ref.position + 1]) for ref in refs) < 3.5 * window
    other = journal_of(memory)
    assert [load(other, ref) for ref in refs] == trees
    chains = other.read(lambda view: Chains.reaching(view, 50, 150))
    assert list(chains.build_each(range(50, 150))) == trees[50:150]


def test_an_unrelated_document_starts_a_new_chain(memory):
    refs = save_line(journal_of(memory), [prose(0), prose(1)])
    assert (refs[1].base, refs[1].weight) == (1, 0)


@pytest.mark.parametrize("kept", [[], [9], [0, 9], [1, 2, 5, 10], [4, 10], list(range(11))])
def test_keep_only_deletes_the_rest_and_stays_small(memory, kept):
    journal, trees = journal_of(memory), growing(10)
    refs = save_line(journal, trees)
    trees.append([*trees[3], "branch"])
    refs.append(save(journal, trees[-1], refs[3]))
    journal.commit(lambda draft: documents.keep_only(draft, [refs[n] for n in kept]))
    assert [row.position for row in rows(journal)] == kept
    assert [load(journal_of(memory), refs[n]) for n in kept] == [trees[n] for n in kept]
    assert sum(row.size for row in rows(journal)) < 12_000
    assert journal.read(documents.count) == 11


def test_a_long_line_keeps_few_documents_in_the_cache(memory):
    journal, trees = journal_of(memory), growing(100)
    save_line(journal, trees)
    assert journal.engine.cache.size < 10 * len(codec.dump_tree(trees[-1]))


@pytest.mark.parametrize(
    "value",
    [
        b'{"parent":1,"base":0,"patch":[]}',
        b'{"parent":-1,"base":0,"patch":[]}',
        b'{"parent":0,"base":0,"patch":["list",7]}',
        b'{"parent":"0"}',
        b"[]",
        b"{}",
    ],
)
def test_a_patch_that_does_not_fit_is_damage(memory, value):
    journal = journal_of(memory)
    refs = save_line(journal, growing(2))
    journal.commit(lambda draft: draft["documents"].put(refs[1].key, value))
    with pytest.raises(CorruptError, match="heads/checkpoints/r"):
        load(journal_of(memory), refs[1])


def test_exactly_the_limit_is_allowed():
    assert Document.of("x" * 8, 10).line == b'"xxxxxxxx"'
    with pytest.raises(TooLargeError, match="record_max_bytes"):
        Document.of("x" * 9, 10)
