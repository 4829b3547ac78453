import asyncio
import html
import json
import re

import pytest

import s3store


def numbers(answer):
    return [int(n) for n in re.findall(r"said (\d+)", answer.text)]


def test_paging_passes_every_message_in_both_directions(site):
    site.archive.conversations.extend("c", [f"said {n}" for n in range(150)])
    back = [*site.walk(site.get("conversation", id="c"), "← Older")]
    assert "Messages 51 to 100 of 150" in back[1].text
    assert [n for page in back[::-1] for n in numbers(page)] == [*range(150)]
    forth = site.walk(site.ask(back[0].link("Oldest")), "Newer")
    assert [n for page in forth for n in numbers(page)] == [*range(150)]


def test_a_page_of_a_long_conversation_reads_little_of_it(serve, tmp_path):
    writer = s3store.open(tmp_path).conversations
    for start in range(0, 5000, 100):
        writer.extend("c", [f"said {n} {n * 7919:x} " * 20 for n in range(start, start + 100)])
    site = serve(s3store.open(tmp_path))
    assert max(numbers(site.get("conversation", id="c"))) == 4999
    assert site.archive.stats().requests == 9  # Three are for its runs, one for its workspace.


def test_huge_messages_make_a_small_page_and_download_whole(site):
    data = {"role": "r" * 10**5, "content": "x" * 10**6}
    site.archive.conversations.append("c", data, [{"text": "y" * 1000}] * 1000, id="m")
    answer = site.get("conversation", id="c")
    assert len(answer.body) < 50_000
    assert "more characters" in answer.text and "more parts" in answer.text
    whole = site.get("message", conversation="c", id="m", format="json")
    assert json.loads(whole.body)["data"] == data


def test_a_jump_counts_the_messages_that_are_left(site):
    sent = site.archive.conversations.extend("c", [f"said {n}" for n in range(200)])
    site.archive.conversations.pop("c", sent[3].id)
    page = site.get("conversation", id="c", **{"from": 101})
    assert "Messages 101 to 150 of 199" in page.text and numbers(page)[0] == 101
    assert numbers(site.get("conversation", id="c", **{"from": 999}))[-1] == 199


def test_a_link_opens_at_its_message_and_marks_it(site):
    sent = site.archive.conversations.extend("c", [f"said {n}" for n in range(200)])
    page = site.get("conversation", id="c", at=sent[70].id)
    assert numbers(page) == [*range(45, 95)]
    assert re.findall(r'message marked[^>]*id="m(\d+)"', page.html) == ["71"]
    gone = site.get("conversation", id="c", at="gone")
    assert "is not here" in gone.text and numbers(gone)[-1] == 199


def test_a_live_page_is_told_of_news_and_keeps_its_messages(site):
    def poll(page):
        stamp, address = re.search(r'data-stamp="(.*?)" data-poll="(.*?)"', page.html).groups()
        return site.ask(f"{html.unescape(address)}&seen={stamp}")

    site.archive.conversations.extend("c", [f"said {n}" for n in range(60)])
    page = poll(site.get("conversation", id="c"))
    before = site.archive.stats().requests
    assert (poll(page).status, site.archive.stats().requests - before) == (204, 1)
    site.archive.conversations.append("c", "said 60")
    site.archive.runs.upsert("r", conversation_id="c", state="IN_PROGRESS")
    page = poll(page)
    assert numbers(page) == [*range(10, 61)] and "In progress" in page.text
    page = poll(page)
    site.archive.runs.update("r", state="COMPLETE")
    assert "Complete" in poll(page).text
    assert "data-poll" not in site.get("conversation", id="c", to=50).html


def test_an_adk_session_shows_what_its_user_and_its_app_share(site):
    adk = pytest.importorskip("s3store.integrations.adk", exc_type=ImportError)
    who = {"app_name": "shop", "user_id": "ann", "session_id": "s"}
    state = {"user:tier": "gold", "app:sale": "on", "cart": 2}
    asyncio.run(adk.AdkSessionService(site.archive).create_session(**who, state=state))
    file = {"filename": "user:cv.txt", "artifact": {"text": "Born in Ulm"}}
    asyncio.run(adk.AdkArtifactService(site.archive).save_artifact(**who, **file))
    event = {
        "author": "clerk",
        "invocation_id": "i",
        "actions": {"artifact_delta": {"user:cv.txt": 0}},
    }
    site.archive.scope("shop", "ann").conversations.append("s", event)
    page = site.get("conversation", scope=["shop", "ann"], id="s")
    assert "Born in Ulm" in site.ask(page.link("user:cv.txt")).text
    assert "Session's state JSON cart 2" in page.text
    assert "User's state tier gold App's state sale on" in page.text
    assert "Born in Ulm" in site.ask(page.link("<span>user:cv.txt")).text


@pytest.mark.slow
def test_a_page_amid_a_long_conversation_takes_four_trips(serve, wire):
    with s3store.open(**wire.options) as archive:
        scope = archive.scope("shop", "ann")
        for start in range(0, 1000, 200):
            said = (
                " ".join(f"{hash((n, k)):x}" for k in range(60)) for n in range(start, start + 200)
            )
            scope.conversations.extend("c", said)
        scope.runs.upsert("r", conversation_id="c")
        at = scope.readable("c")[300].id
    for query in {}, {"at": at}, {"to": 500}:
        site = serve(s3store.open(**wire.options))
        with wire.measure(0.3) as cost:
            assert site.get("conversation", scope=["shop", "ann"], id="c", **query).status == 200
        assert cost.trips <= 4, (query, cost)
