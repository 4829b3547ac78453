import json
import re

import s3store


def numbers(answer):
    return [int(n) for n in re.findall(r"said (\d+)", answer.text)]


def test_paging_passes_every_message_in_both_directions(site):
    site.archive.conversations.extend("c", [f"said {n}" for n in range(150)])
    back = [*site.walk(site.get("conversation", id="c"), "← Older")]
    assert [n for page in back[::-1] for n in numbers(page)] == [*range(150)]
    forth = site.walk(site.ask(back[0].link("Oldest")), "Newer")
    assert [n for page in forth for n in numbers(page)] == [*range(150)]


def test_a_page_of_a_long_conversation_reads_little_of_it(serve, tmp_path):
    writer = s3store.open(tmp_path).conversations
    for start in range(0, 5000, 100):
        writer.extend("c", [f"said {n} {n * 7919:x} " * 20 for n in range(start, start + 100)])
    site = serve(s3store.open(tmp_path))
    assert max(numbers(site.get("conversation", id="c"))) == 4999
    assert site.archive.stats().requests == 5


def test_huge_messages_make_a_small_page_and_download_whole(site):
    data = {"role": "r" * 10**5, "content": "x" * 10**6}
    site.archive.conversations.append("c", data, [{"text": "y" * 1000}] * 1000, id="m")
    answer = site.get("conversation", id="c")
    assert len(answer.body) < 50_000
    assert "more characters" in answer.text and "more parts" in answer.text
    whole = site.get("message", conversation="c", id="m", format="json")
    assert json.loads(whole.body)["data"] == data
