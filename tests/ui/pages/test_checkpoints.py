import re


def test_paging_passes_every_checkpoint_of_every_namespace(site):
    saved = [("" if n in (3, 30) else f"sub{n % 2}", f"k{n // 2}") for n in range(45)]
    for namespace, id in saved:
        site.archive.checkpoints.save("t", id, {}, namespace=namespace)
    pages = site.walk(site.get("checkpoints", id="t"), "Older")
    shown = [
        found for page in pages for found in re.findall(r"\b(k\d+) (?:in (sub\d))?", page.text)
    ]
    assert [(namespace, id) for id, namespace in shown] == saved[::-1]


def test_a_branch_is_compared_with_its_own_parent(site):
    checkpoints = site.archive.checkpoints
    checkpoints.save("t", "root", {"n": 1})
    checkpoints.save("t", "left", {"n": 2}, parent="root")
    checkpoints.save("t", "right", {"n": 3}, parent="root")
    checkpoints.add_writes("t", "right", {"task": "waiting"})
    assert "n changed 1 3" in site.get("checkpoints", id="t").text
    assert "Pending writes task waiting" in site.get("checkpoint", thread="t", id="right").text
    checkpoints.prune("t", keep_last=1)
    assert "n 3" in site.get("checkpoints", id="t").text


def test_threads_are_filtered_by_their_last_write(site):
    site.archive.checkpoints.save("early", "k", {})
    site.archive.checkpoints.save("late", "k", {})
    since = site.archive.checkpoints.thread("late").updated_at.isoformat()
    answer = site.get("threads", since=since)
    assert answer.link("late") and not answer.link("early")


def test_a_thread_without_messages_opens_at_its_checkpoints(site):
    site.archive.checkpoints.save("t", "k", {"n": 1})
    page = site.get("thread", id="t")
    assert "#1 k" in page.text
    assert "no list of messages" in site.ask(site.path("thread", id="t", tab=1)).text
