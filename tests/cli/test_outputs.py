import pytest


@pytest.fixture(autouse=True)
def output(folder):
    folder.outputs.save("o1", "1\n2\n3\n4")


@pytest.mark.parametrize(
    "lines, text",
    [
        ("2-3", "2\n3\n"),
        (" 2 - 3 ", "2\n3\n"),
        ("2:3", "2\n3\n"),
        ("2 TO 3", "2\n3\n"),
        ("3-", "3\n4"),
        ("-2", "1\n2\n"),
        ("2", "2\n"),
        ("9-10", ""),
    ],
)
def test_line_ranges(cli, lines, text):
    assert cli("outputs", "show", "o1", "--lines", lines)[:2] == (0, text.encode())


@pytest.mark.parametrize("lines", ["", "-", "0-2", "3-2", "2 3", "two"])
def test_a_bad_range_is_refused(cli, lines):
    result = cli("outputs", "show", "o1", "--lines", lines)
    assert result.status == 2 and "is not a range" in result.err


def test_an_owned_output_needs_its_conversation(cli, folder):
    folder.outputs.save("o2", "mine", conversation_id="c1")
    assert "name the conversation" in cli("outputs", "show", "o2").err
    assert cli("outputs", "ls", "-c", "c1").column == ["o2"]
    shown = cli("outputs", "show", "o2", "-c", "c1", "--json").json
    assert (shown["text"], shown["lines"]) == ("mine", 1)
    assert cli("outputs", "rm", "o2", "-c", "c1").status == 0
    assert not folder.outputs.list(conversation_id="c1")


def test_read_and_grep(cli):
    piece = cli("outputs", "read", "o1", "--start", "2", "--size", "3")
    assert piece == (0, b"2\n3", "More follows: --start 5\n")
    assert cli("outputs", "read", "o1", "--start", "5", "--json").json["next"] is None
    assert cli("outputs", "grep", "o1", "[3]", "-C", "1")[1] == b"2- 2\n3 (start=4): 3\n4- 4\n"
    found = cli("outputs", "grep", "o1", ".", "--limit", "1", "--json").json
    assert ([match["text"] for match in found["items"]], found["next"]) == (["1"], 2)
    assert "not valid" in cli("outputs", "grep", "o1", "(").err
