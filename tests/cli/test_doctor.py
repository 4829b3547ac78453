import json

from s3store.cli import main


def doctor(options, *words):
    endpoint = ["--endpoint-url", options["endpoint_url"]] if "endpoint_url" in options else []
    return main(["--url", options["url"], *endpoint, "doctor", *words])


def test_a_sound_server_passes(shared_options, capsys):
    assert doctor(shared_options) == 0
    printed = capsys.readouterr().out
    assert "if-none-match  ok" in printed
    assert printed.endswith(f"{shared_options['url']} passed.\n")


def test_a_failure_prints_its_reason_and_its_fix_once(wire, capsys):
    wire.set(strip_conditions=True)
    assert doctor(wire.options) == 1
    printed = capsys.readouterr().out
    assert "ignores If-Match" in printed
    assert printed.count("Fix: Writers would overwrite each other") == 1


def test_json(wire, capsys):
    wire.set(strip_conditions=True)
    assert doctor(wire.options, "--json") == 1
    report = json.loads(capsys.readouterr().out)
    assert report["ok"] is False
    failed = [found["check"] for found in report["findings"] if found["status"] == "failed"]
    assert failed == ["if-none-match", "if-match"]
