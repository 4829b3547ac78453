import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3store.collections._preview import preview
from s3store.errors import InvalidValueError
from s3store.readable import outputs_named_in


def lines(text):
    return re.findall(r"[^\n]*\n|[^\n]+", text)


@given(
    st.lists(st.sampled_from(["a", "\n", "\r\n", "é", "😀" * 9, "\ud83d", "b" * 40]), max_size=40),
    st.integers(1, 12),
    st.integers(85, 250),
    st.sampled_from(["both", "head", "tail"]),
)
def test_it_fits_and_says_truly_what_is_left_out(pieces, max_lines, max_bytes, keep):
    text = "".join(pieces)
    shown = preview(text, id="o1", max_lines=max_lines, max_bytes=max_bytes, keep=keep)
    text = text.replace("\ud83d", "\ufffd")
    whole = lines(text)
    assert (shown is None) == (len(whole) <= max_lines and len(text.encode()) <= max_bytes)
    if shown is None:
        return
    assert len(lines(shown)) <= max_lines and len(shown.encode()) <= max_bytes
    head, kind, first, last, total, start, end, tail = re.fullmatch(
        r"(?s)(.*)\[(.+) (\d+)-(\d+) of (\d+).*'o1': start=(\d+), end=(\d+)\.\]\n?(.*)", shown
    ).groups()
    partly = {"Lines": False, "Cut within lines": True}[kind]
    data = text.encode()
    assert data[: int(start)].decode() in (head, head[:-1]) and data[int(end) :].decode() == tail
    assert [*outputs_named_in(shown)] == [("o1", int(first) - 1)]
    before, after = "".join(whole[: int(first) - 1]), "".join(whole[int(last) :])
    assert int(first) <= int(last) <= int(total) == len(whole)
    assert head.startswith(before) and text.startswith(head[:-1])
    assert tail.endswith(after) and text.endswith(tail)
    assert bool(partly) == ((head, tail) != (before, after))
    assert not {"both": "", "head": tail, "tail": head}[keep]


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("both", "1\n2\n[Lines 3-7 of 9 left out. Read output 'o1': start=4, end=14.]\n8\n9\n"),
        ("Head", "1\n2\n3\n4\n[Lines 5-9 of 9 left out. Read output 'o1': start=8, end=18.]"),
        ("tail", "[Lines 1-5 of 9 left out. Read output 'o1': start=0, end=10.]\n6\n7\n8\n9\n"),
    ],
)
def test_which_end_is_kept(keep, expected):
    text = "".join(f"{n}\n" for n in range(1, 10))
    assert preview(text, id="o1", max_lines=5, max_bytes=200, keep=keep) == expected


def test_one_giant_line_shows_both_ends_and_the_notice_is_one_line():
    shown = preview("start" + "€" * 10**6 + "end\n", id="a\nb", max_lines=3, max_bytes=500)
    head, _, tail = lines(shown)
    assert head.startswith("start€") and tail.endswith("€end\n")
    assert 490 < len(shown.encode()) <= 500


@pytest.mark.parametrize("bad", [{"max_bytes": 20}, {"max_lines": 0}, {"keep": "middle"}])
def test_bad_limits(bad):
    with pytest.raises(InvalidValueError, match=next(iter(bad))):
        preview("x" * 999, id="o1", **{"max_lines": 5, "max_bytes": 200, **bad})
