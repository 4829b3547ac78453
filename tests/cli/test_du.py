def test_a_row_for_each_scope_and_collection(cli, folder):
    folder.artifacts.put("c1", "a", bytes(2**20))
    folder.scope("Acme", "ann").outputs.save("o", "text")
    result = cli("du")
    assert result.column == ["-", "Acme/ann", "total"]
    assert result.out.split()[-4:] == ["2", "3", "1", "MiB"]
    assert [(row["scope"], row["records"]) for row in cli("du", "--json").json] == [
        ([], 1),
        (["Acme", "ann"], 1),
    ]
