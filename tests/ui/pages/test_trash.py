from datetime import timedelta

from s3store import Plan, Run

AT_ONCE = timedelta(microseconds=1)


def expire(archive):
    archive.retention.set(conversations=AT_ONCE, runs=AT_ONCE, plans=AT_ONCE, checkpoints=AT_ONCE)
    archive.gc()


def said(archive, id):
    return [message.data for message in archive.conversations.messages(id)]


def test_a_record_is_restored_in_its_own_scope_with_what_it_cites(site):
    acme = site.archive.scope("Acme Ltd")
    for archive in site.archive, acme:
        archive.plans.save(Plan(id="p"))
        archive.runs.save(Run(id="r", plan_id="p", state="COMPLETE"))
    expire(site.archive)
    done = site.press(site.get("trash"), "Restore it", "the run r in the scope Acme Ltd")
    assert "Restored the run r in the scope Acme Ltd. With it came 1 record" in done.text
    assert site.ask(done.link("Open it")).status == 200
    assert (len(acme.plans.list()), len(site.archive.runs.list())) == (1, 0)


def test_an_id_that_is_in_use_again_asks_for_a_new_one(site):
    site.archive.conversations.append("c", "old")
    expire(site.archive)
    site.archive.conversations.append("c", "new")
    refused = site.press(site.get("trash"), "Restore it")
    assert (refused.status, "under a new id" in refused.text) == (409, True)
    assert "as c2." in site.press(refused, "Restore it", new_id=" c2 ").text
    assert (said(site.archive, "c"), said(site.archive, "c2")) == (["new"], ["old"])


def test_a_row_restores_its_own_record_of_several_with_one_id(site):
    for text in "first", "second":
        site.archive.conversations.append("c", text)
        expire(site.archive)
    site.press(site.get("trash"), "Restore it", site.archive.trash.list()[1].item, new_id="c1")
    site.press(site.get("trash"), "Restore it")
    assert (said(site.archive, "c1"), said(site.archive, "c")) == (["first"], ["second"])


def test_a_thread_comes_back_with_what_was_pruned_from_it(site):
    for step in range(3):
        site.archive.checkpoints.save("t", step, {"step": step})
    site.archive.retention.set(keep_checkpoints=1)
    site.archive.gc()
    expire(site.archive)
    site.press(site.get("trash"), "Restore it", "Restore the thread t")
    assert site.archive.checkpoints.thread("t").checkpoint_count == 3


def test_all_since_a_time_are_restored_and_the_rest_is_named(site):
    archive = site.archive
    archive.conversations.append("earlier", "hi")
    expire(archive)
    for id in "a", "taken":
        archive.scope("acme").conversations.append(id, "old")
    expire(archive)
    archive.scope("acme").conversations.append("taken", "new")
    page = site.get("trash", since=archive.trash.list()[1].trashed_at.isoformat())
    assert "Restore all 2" in page.text and "earlier" not in page.text
    done = site.press(page, "Restore them")
    assert "Restored 1 item." in done.text and "heads/conversations/taken" in done.text
    assert [item.id for item in archive.trash.list()] == ["taken", "earlier"]
    assert site.get("trash", since="soon").status == 400


def test_read_only_shows_the_trash_and_offers_no_restore(serve, archive):
    archive.conversations.append("c", "hi")
    expire(archive)
    page = serve(archive, read_only=True).get("trash")
    assert "c Top level" in page.text and "Restore" not in page.text


def test_a_large_trash_is_read_whole_only_under_a_filter(site, monkeypatch):
    monkeypatch.setattr("s3store.ui.pages.trash.COUNTED", 50)
    for n in range(60):
        site.archive.conversations.append(f"c{n}", "hi")
    expire(site.archive)
    first = site.get("trash")
    assert "Restore all" not in first.text and "filter by Since" in first.text
    assert site.ask(first.link("Older")).text.count("Restore the conversation") == 10
    assert "Restore all 60" in site.get("trash", since="1h").text
