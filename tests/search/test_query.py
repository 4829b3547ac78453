"""What people type, against what agents wrote."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3store.search.query import Query
from s3store.search.words import fold, terms

UUID = "3f2b8c1e-9d4a-4b7e-a1c5-0e6f7d8a9b2c"
FOUND = [
    ("failed", "case \x1b[1;31mFAILED\x1b[0m"),
    ('"größe 5"', "\x1b[2KGröße\x1b[0m \x1b[32m5"),
    ("2026-01-31", "at 2026-01-31T10:00:00Z"),
    ("2026-01-31t10:00", "at 2026-01-31 10:00:00"),
    ('"src\\test\\run.py"', "see src\\test\\run.py"),
    ("Müller", "Herr MULLER"),
    ("MULLER", "Herr Müller."),
    ("müller", unicodedata.normalize("NFD", "Herr Müller")),
    ("straße", "HAUPT STRASSE 1"),
    ("strasse", "die Straße"),
    ("lodz", "Łódź"),
    ("soren", "Søren"),
    ("istanbul", "İSTANBUL"),
    ("οδος", "ΟΔΌΣ"),
    ("ЕЛКА", "ёлка"),
    ("كتب", "كَتَبَ"),
    ("हिंदी", "यह हिंदी है।"),
    ("file", "a \ufb01le"),
    ("acme", "Acme™ tools"),
    ("order 4711", "4711 is the order"),
    ('"order 4711"', "Order\n#4711"),
    ("#4711", "order 4711,"),
    ("4711", "ORD-4711"),
    ("ord-4711", "(ORD\u20114711)"),
    ("4711", "\uff14\uff17\uff11\uff11"),
    ("ann@example.com", "Write to <Ann@Example.com>."),
    ("example.com", "ann@example.com"),
    ("src/app/[id]/page.tsx", "in /home/me/src/app/[id]/page.tsx:12"),
    ("page.tsx", "src/app/[id]/page.tsx"),
    ("table", "C:\\new\\table"),
    (UUID, f"id={UUID.upper()};"),
    ("9d4a", UUID),
    ("9d4a-4b7e", UUID),
    ("3.14", "It is 3.14."),
    ("10.0.3.14", "at 10.0.3.14:8080"),
    ("call_AbC123", '{"id": "call_abc123"}'),
    ("user", "get_user_name()"),
    ("get_user", "get_user_name()"),
    ("don't", "I don\u2019t know"),
    ("C++", "in c++17"),
    ("C#", "C#, mostly"),
    ("猫", "我的猫咪"),
    ("退款", "我要退款。"),
    ("订单4711", "关于订单 4711的问题"),
    ("4711", "关于订单4711的问题"),
    ("東京タワー", "昨日東京タワーへ行った"),
    ("ガス", "ｶﾞｽ料金"),
    ("が", unicodedata.normalize("NFD", "ねこが")),
    ("주문", "주문을 취소해 주세요"),
    ('"주문을 취소"', unicodedata.normalize("NFD", "주문을 취소해")),
    ("คืนเงิน", "ขอคืนเงินได้ไหม"),
    ("👍", "great👍🏽thanks"),
    ("❤", "I ❤️ it"),
    ("thanks", "great👍🏽thanks"),
    ('refund "order 4711', "refund 4711, an order"),
    ("\u201corder 4711\u201d", "my order 4711"),
    ("refund ???", "a refund"),
    ("half\ud800", "half\udfff a pair"),
    ("AND", "this and that"),
]
MISSED = [
    ("471", "order 4711"),
    ("4711", "order 47110"),
    ("fund", "refund"),
    ("order 4711", "order 4712"),
    ('"order 4711"', "4711 order"),
    ("\u201corder 4711\u201d", "order no 4711"),
    ("ann@example.com", "joann@example.com"),
    ("ann@example.com", "ann@mail.example.com"),
    ("3.14", "3.141"),
    ("3.14", "13.14"),
    ("3.14", "at 3:14"),
    ("3.14", "3. 14"),
    ("C++", "plain C."),
    ("退款", "款退"),
    ("退款", "退。款"),
    ("東京都", "東京と京都"),
    ("かす", "がす"),
    ("주문", "줌"),
    ("कम", "काम"),
    ("👍", "👎"),
    *((nothing, 'anything ??? -> "" \x00') for nothing in ("", " ", "???", "->", '""', "\x00")),
]


@pytest.mark.parametrize(("typed", "text"), FOUND, ids=ascii)
def test_text_is_found_as_people_type_it_and_the_index_agrees(typed, text):
    assert Query(typed).match([text])
    assert set(Query(typed).terms) <= terms(fold(text))


@pytest.mark.parametrize(("typed", "text"), MISSED, ids=ascii)
def test_what_only_looks_alike_is_not_found(typed, text):
    assert Query(typed).match([text]) is None


TRICKY = st.text(
    st.sampled_from([*'ab13 .+#"-_\n\té中文が\u3099\u0301ß½👍\u200d']) | st.characters()
)


@settings(max_examples=300)
@given(TRICKY, st.integers(0, 9), st.integers(0, 9))
def test_any_text_finds_itself_and_the_index_has_the_terms_of_any_match(text, start, length):
    assert bool(Query(text).match([text])) == bool(Query(text))
    query = Query(text[start : start + length])
    assert not query.match([text]) or set(query.terms) <= terms(fold(text))


@pytest.mark.parametrize("filler", ["plain words ", "größere Wörter ", "没有空格的文字"])
def test_a_match_gives_its_line_and_the_words_around_it(filler):
    line = filler * 400
    match = Query("needle").match([f"{line}\n{line}\n{line} the Needle\nis here {line}"])
    assert match.line == 2
    assert "the Needle is here" in match.snippet
    assert match.snippet[0] == match.snippet[-1] == "…"
    assert len(match.snippet) <= 202


def test_an_enormous_query_is_a_query():
    text = " ".join(f"word{n}" for n in range(20_000))
    assert Query(text).match(["word1 word2"]) is None
    assert Query(f'"{text}"').match(["word1 word2"]) is None
    assert Query("x" * 20_000).match(["x" * 20_000])


def test_the_words_of_a_query_may_be_in_different_pieces_and_a_phrase_may_span_two():
    pieces = ["one\n", "two\nthe order\n", "4711 three\n", "four"]
    assert Query('"order 4711" one four').match(pieces) == (2, "two the order")
    assert Query("one three").match(pieces) == (3, "4711 three")
    assert Query("one five").match(pieces) is Query("one fifteen").match(pieces) is None
