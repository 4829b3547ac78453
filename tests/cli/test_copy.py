import s3store


def test_to_another_server_and_again(cli, folder, s3_options):
    folder.artifacts.put("c1", "a", b"bytes")
    words = ["copy", s3_options["url"], "--to-endpoint-url", s3_options["endpoint_url"]]
    words += ["--to-region", s3_options["region"]]
    assert cli(*words, "--json").json["counts"] == {"conversation": 1}
    assert cli(*words).out == "Copied nothing (0 B). Already there: 1.\n"
    assert s3store.open(**s3_options).artifacts.get("c1", "a").data == b"bytes"


def test_a_destination_that_would_keep_nothing(cli, folder):
    folder.conversations.append("c1", "hi")
    assert cli("copy", "memory://").status == cli("copy", folder.url).status == 2
