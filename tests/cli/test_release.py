def test_it_says_whether_there_was_a_hold(cli, folder):
    folder.conversations.append("c1", "hi")
    folder.retention.hold("conversation", "c1")
    assert cli("release", "conversation", "c1", "--json").json == {"id": "c1", "released": True}
    assert cli("release", "conversation", "c1").out == "c1 was not on hold.\n"
