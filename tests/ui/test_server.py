import signal
import subprocess
import sys
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

import s3store

MAIN = [sys.executable, "-c", "import sys, s3store.cli; sys.exit(s3store.cli.main())"]


def test_the_command_prints_a_link_that_works_until_ctrl_c(serve, tmp_path):
    s3store.open(tmp_path).scope("acme").stores.create("prices")
    command = [*MAIN, "--url", tmp_path, "--scope", "acme", "ui", "--read-only"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as ui:
        try:
            url = ui.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1"
            with urlopen(url + "stores", timeout=120) as reply:
                page = reply.read().decode()
            ui.send_signal(signal.SIGINT)
            out, err = ui.communicate(timeout=120)
        finally:
            ui.kill()
    assert "prices" in page and "Read-only" in page
    assert (ui.returncode, out) == (0, "")
    assert "Traceback" not in err


def test_a_port_in_use_is_a_clear_error(site, serve):
    port = urlsplit(site.url).port
    with pytest.raises(s3store.ConfigError, match=f"port {port}: Address already in use"):
        serve(site.archive, port=port)
