from s3store import Plan


def test_find_and_show(cli, folder):
    folder.plans.save(Plan(id="p1", query="Summarise Q3", data={"steps": ["read"]}))
    folder.plans.save(Plan(id="p2", query="Other"))
    assert cli("plans", "ls", "--query", "Summarise Q3").column == ["p1"]
    assert cli("plans", "ls", "--query", "Other", "--limit", 1).status == 2
    assert '{"steps":["read"]}' in cli("plans", "show", "p1").out
    assert cli("plans", "show", "p1", "--json").json["query"] == "Summarise Q3"
