import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

diffs = pytest.importorskip("s3store.ui.diffs", exc_type=ImportError)
texts = st.text("ab\n", max_size=60)


@settings(max_examples=200, derandomize=True)
@given(texts, texts, texts)
def test_the_rows_lead_from_one_text_to_the_other(shared, old, new):
    old, new = shared + old + shared, shared + new + shared
    rows, lines = diffs.rows(old, new), old.splitlines(keepends=True)
    assert bool(rows) == (old != new)
    assert all(lines[row.old - 1] == row.text for row in rows if row.old)
    removed = {row.old for row in rows if not row.new}
    lines = [line for number, line in enumerate(lines, 1) if number not in removed]
    for row in rows:
        if row.new and not row.old:
            lines.insert(row.new - 1, row.text)
    assert "".join(lines) == new


def test_only_the_lines_near_a_change_are_kept():
    old = "".join(f"{n}\n" for n in range(1, 20_001))
    rows = diffs.rows(old, old.replace("\n10\n", "\n").replace("\n19000\n", "\nx\n"))
    assert [row.old for row in rows[:9]] == [*range(7, 14), None, 18_997]
    assert len(rows) == 16


def test_texts_that_would_take_too_long_to_match_are_shown_as_replaced():
    old, new = ("".join(f"{n * step % 211}\n" for n in range(1, 60_000)) for step in (2, 3))
    assert not any(row.old and row.new for row in diffs.rows(old, new))
