import json
import re

import pytest

from s3store import Plan


def test_a_long_text_keeps_its_last_line_and_leads_to_every_other(site):
    text = "".join(f"line {n}\n" for n in range(70_000))
    site.archive.plans.save(Plan(id="p", data={"log": text}))
    page = site.get("plan", id="p")
    assert "line 0 " in page.text and "line 69999" in page.text and "line 35000" not in page.text
    pieces = [*site.walk(site.ask(page.link("Show all")), "Later")]
    shown = [re.search(r"<span>([^<]*)</span>", p.html.rpartition("in-full")[2]) for p in pieces]
    assert "".join(found[1] for found in shown) == text
    assert site.ask(pieces[0].link("End")).text == pieces[-1].text
    assert json.loads(site.ask(pieces[1].link("Download JSON")).body) == text


def test_a_long_list_keeps_its_newest_items_and_leads_into_any_other(site):
    items = [f"item {n} " + "x" * 4000 + f" middle {n} " + "x" * 4000 for n in range(250)]
    site.archive.plans.save(Plan(id="p", data=items))
    page = site.get("plan", id="p")
    assert "[0] item 0" in page.text and "[249] item 249" in page.text
    assert "item 100" not in page.text
    second = site.ask(site.ask(page.link("Show all items")).link("Later"))
    assert "Items 101 to 200 of 250 [100] item 100" in second.text
    assert "middle 100" not in second.text
    assert items[100] in site.ask(second.link("Show all")).text


@pytest.mark.parametrize(("whole", "status"), [("0123-0", 404), ("?", 400)])
def test_a_value_that_the_page_does_not_have_is_an_error(site, whole, status):
    site.archive.plans.save(Plan(id="p"))
    assert site.get("plan", id="p", whole=whole).status == status
