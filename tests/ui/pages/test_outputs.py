import re

import pytest


@pytest.mark.parametrize("width", [1, 2000])
def test_paging_passes_every_line_whole(site, width):
    lines = [f"{n}{'é' * width}" for n in range(600)]
    site.archive.outputs.save("o", "\n".join(lines))
    pages = [*site.walk(site.get("output", id="o", conversation="not the owner"), "Later")]
    assert [line for page in pages for line in re.findall("<li>(.*?)</li>", page.html)] == lines
    assert site.ask(pages[0].link("Download")).html == "\n".join(lines)


def test_a_line_longer_than_a_page_is_cut_and_passed(site):
    site.archive.outputs.save("o", "x" * 10**6 + "\nend", conversation_id="c")
    first, second = site.walk(site.get("output", id="o", conversation="c"), "Later")
    assert "the rest of this line" in first.text and len(first.body) < 400_000
    assert "<li>end</li>" in second.html
