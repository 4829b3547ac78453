import pytest

pytest.importorskip("s3store.ui", exc_type=ImportError)

from s3store import Run, ToolCall
from s3store.ui.colours import coloured, lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b[1;91m<b>\x1b[22ma\x1b[mz", "{t-bold t-ink-red}&lt;b&gt;{/}{t-ink-red}a{/}z"),
        ("\x1b[38;5;46;44ma\x1b[39;49mz", "{t-ink-green t-back-blue}a{/}z"),
        ("\x1b[38;2;250;200;0ma", "{t-ink-yellow}a{/}"),
        ("\x1b[38;2ma", "{t-ink-grey}a{/}"),
        ("\x1b[2K\x1b[?25la\x1b(B\x1b[8mb\x1b", "ab"),
        ("\x1b]8;;javascript:alert(1)\x1b\\a\x1b]8;;\x07", "a"),
    ],
)
def test_escapes_become_classes_or_go(text, expected):
    html = expected.replace("{/}", "</span>").replace("{", '<span class="').replace("}", '">')
    assert coloured(text) == html


def test_a_colour_lasts_into_the_next_line():
    assert lines(["\x1b[32ma", "b\x1b[0m", "c"])[1:] == ['<span class="t-ink-green">b</span>', "c"]


def test_a_tools_colours_show_in_its_message(site):
    site.archive.conversations.append("c", {"role": "tool", "content": "\x1b[31m1 failed\x1b[0m"})
    page = site.get("conversation", id="c").html
    assert '<span class="t-ink-red">1 failed</span>' in page and "\x1b" not in page


def test_no_page_about_a_coloured_failure_shows_an_escape(site):
    text = "\x1b[31m3 tests failed\x1b[0m"
    call = ToolCall(tool_name="pytest", input={"log": text}, output=text, error=text)
    site.archive.runs.save(Run(id="r", state="FAILED", error=text, data=[text]), tool_calls=[call])
    for page, query in ("runs", {}), ("run", {"id": "r"}), ("search", {"q": "tests"}):
        html = site.get(page, **query).html
        assert "failed" in html and "\x1b" not in html and "[0m" not in html, page
