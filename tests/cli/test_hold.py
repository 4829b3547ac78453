def test_a_hold_is_listed_and_stops_rm(cli, folder):
    folder.conversations.append("c1", "hi")
    assert cli("hold", "Conversation", "c1", "--reason", "case\x1b[2J").status == 0
    assert "case\\x1b[2J" in cli("retention", "holds").out
    assert cli("conversations", "rm", "c1").status == 1


def test_a_wrong_kind_or_id(cli, folder):
    assert cli("hold", "banana", "c1").status == 2
    assert cli("hold", "run", "r1").status == 1
