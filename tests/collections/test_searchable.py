import json

import pytest

from s3store.collections import searchable
from s3store.collections.searchable import of_file, of_text, of_values, unescaped

NOTE = 'Müller 👍\nlate\t"src/app" C:\\new'
READ = 'Müller 👍 late\t"src/app" C:\\new'


def test_values_give_their_keys_strings_and_numbers():
    image = "data:image/png;base64,AAAA is the receipt"
    value = {"a": [1, 2.5, (True, None, b"bytes")], 7: {"b": {"c"}}, "image": image}
    assert of_values(value, None, "end") == [
        "a\n1\n2.5\ntrue\nnull\n7\nb\nc\nimage\n is the receipt\nend"
    ]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(NOTE),
        json.dumps([NOTE]),
        json.dumps({"note": NOTE}).replace("/", "\\/"),
        json.dumps({"notes": [1, NOTE]}, indent=2),
        f"The tool said {json.dumps({'note': NOTE})}, and\nstopped in C:\\new.",
        json.dumps({"arguments": json.dumps({"note": NOTE})}),
        json.dumps({"note": NOTE + "é"})[:-8],
        repr({"note": NOTE}),
    ],
    ids=range(8),
)
def test_escapes_in_json_are_read_and_lines_stay(text):
    assert READ in unescaped(text)
    assert unescaped(text).count("\n") == text.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "C:\\new\\table",
        "\\ref{a}",
        '{"path": "C:\\Users\\new"}',
        '"src\\test.py" was not found',
        "opened ['C:\\temp\\report.txt']",
    ],
)
def test_other_backslashes_stay(text):
    assert unescaped(text) == text


def test_a_file_is_read_as_utf_8():
    assert "".join(of_file(["Größe: 5 €\n".encode()])) == "Größe: 5 €\n"
    assert "".join(of_file([b"caf\xe9 4711"])) == "caf\ufffd 4711"


def test_binary_and_empty_files_have_no_text():
    assert "".join(of_file([b"PK\3\4\0\0word"])) == "".join(of_file([])) == ""


def test_a_long_text_is_cut_between_words_and_read_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(searchable, "_PIECE", 50)
    monkeypatch.setattr(searchable, "MAX_BYTES", 700)
    data = json.dumps({"text": "größer\nwort " * 100}).encode()
    chunks = (data[at : at + 7] for at in range(0, len(data), 7))
    *pieces, last = of_text(chunks)
    assert len(pieces) > 5 and all(piece.endswith("wort ") for piece in pieces[1:])
    assert 25 < "".join([*pieces, last]).count("größer wort") < 32
    assert next(chunks)
