def test_show_prints_messages_and_parts_as_text(cli, folder):
    folder.conversations.append("c1", "just text", metadata={"title": "Q3"})
    folder.conversations.append("c1", {"role": "user", 7: b"hi"}, [{"text": "one\ntwo"}], id="m2")
    out = cli("conversations", "show", "c1").out
    assert "  data  just text\n" in out
    assert out.endswith('  role  user\n  7     "aGk="\n  part 0\n    text  one\n          two\n')
    chat = cli("conversations", "show", "c1", "--last", 1, "--json").json
    assert (chat["metadata"], chat["message_count"]) == ({"title": "Q3"}, 2)
    assert [(m["id"], m["parts"]) for m in chat["messages"]] == [("m2", [{"text": "one\ntwo"}])]
