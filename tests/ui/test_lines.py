"""Paging through a text, which is the same for an output, an artifact and a workspace's file."""

import re
from functools import partial

import pytest

TEXTS = {
    "short lines": [f"{n}" * (n % 3) for n in range(1201)] + ["end"],
    "2 KB lines": [f"{n}{'é' * 1000}" for n in range(600)],
    "a huge line": ["first", "€" * 250_000, "x" * 299_999, "last"],
}


@pytest.fixture(params=["output", "artifact", "file"])
def opened(request, site):
    """Stores a text, and returns the function that gets its page."""

    def store(text):
        if request.param == "output":
            site.archive.outputs.save("t", text)
            return partial(site.get, "output", id="t")
        if request.param == "artifact":
            site.archive.artifacts.put("c", "t.md", text)
            return partial(site.get, "artifact", conversation="c", name="t.md")
        site.archive.workspaces.open("c").write("t.csv", text)
        return partial(site.get, "file", conversation="c", path="t.csv")

    return store


def numbered(*pages):
    """The lines of these pages by number, with the parts of a long one joined."""
    found = {}
    for page in pages:
        assert len(page.body) < 400_000
        first = int(re.search(r'<ol start="(\d+)"', page.html)[1])
        for number, line in enumerate(re.findall("<li[^>]*>(.*?)</li>", page.html), first):
            found[number] = found.get(number, "") + line
    return found


def marked(page):
    return re.findall('<li class="marked"[^>]*>(.*?)</li>', page.html)


@pytest.mark.parametrize("shape", TEXTS)
def test_paging_either_way_passes_every_line_once(site, opened, shape):
    first = opened("\n".join(TEXTS[shape]))(start=0)
    forwards = [*site.walk(first, "Later")]
    backwards = [*site.walk(site.ask(first.link("End")), "← Earlier")]
    assert numbered(*forwards) == numbered(*backwards[::-1]) == dict(enumerate(TEXTS[shape], 1))
    assert len(forwards) > 2 and backwards[0].link("Later") is None
    assert numbered(site.ask(backwards[0].link("Start"))) == numbered(first)


@pytest.mark.parametrize(("width", "before"), [(1, 3), (1000, 0)])
def test_a_line_opens_marked_after_a_few_short_ones(opened, width, before):
    get = opened("\n".join(lines := [f"{n}{'é' * width}" for n in range(600)]) + "\n")
    for number in 1, 2, 351, 600:
        for page in get(line=number), get(offset=number - 1):
            assert marked(page) == [lines[number - 1]]
            assert numbered(page)[number] == lines[number - 1]
            assert min(numbered(page)) == max(number - before, 1)
    assert "There is no line 601" in get(line=601).text
    assert "No lines here" in get(start=10**9).text


def test_a_line_opens_even_if_it_or_its_neighbour_is_huge(opened):
    get = opened("\n".join(TEXTS["a huge line"]))
    assert marked(get(line=4)) == ["last"]
    assert marked(page := get(line=2))[0].startswith("€€€")
    assert "line 2 goes on in the next page" in page.text
    assert "line 2 begins on an earlier page" in get(start=1000).text


def test_a_terminals_colours_are_shown(opened):
    page = opened("\x1b[31m<1> failed\nthere\x1b[0m\x1b[K")(line=1)
    red = '<span class="t-ink-red">{}</span>'.format
    assert numbered(page) == {1: red("&lt;1&gt; failed"), 2: red("there")}
