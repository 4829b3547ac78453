import pytest


@pytest.mark.parametrize("path", ["/", "/runs", "/wrong/runs", "/static/style.css", "/%C3%A4/"])
def test_every_path_needs_the_token(site, path):
    answer = site.ask(path)
    assert answer.status == 403
    assert "link that `s3store ui` printed" in answer.html
    assert site.base not in answer.html


def test_part_of_the_token_is_not_enough(site):
    assert site.ask(site.base[:-2] + "/").status == 403
    assert site.ask(site.base[:-1] + "x/").status == 403
    assert site.ask(site.base).status == 200


def test_each_start_has_its_own_token(site, serve):
    assert serve(site.archive).ask(site.base).status == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("LOCALHOST", 200),
        ("[::1]:9", 200),
        ("example.test", 403),
        ("127.0.0.1.example.test", 403),
        ("localhost:9@example.test", 403),
    ],
)
def test_the_host_header_must_name_loopback(site, host, status):
    assert site.ask(site.base, host=host).status == status


@pytest.mark.parametrize("origin", [None, "null", "http://example.test", "http://127.0.0.1:9"])
def test_a_form_from_elsewhere_writes_nothing(site, origin):
    headers = {"origin": origin} if origin else {}
    assert site.ask(site.path("stores"), "name=s", **headers).status == 403
    assert not site.archive.stores.list().items


def test_every_answer_limits_the_browser(site):
    for answer in site.get("runs"), site.get("nope"), site.get("static/icon.svg"), site.ask("/"):
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert "unsafe" not in answer.headers["content-security-policy"]
        assert answer.headers["referrer-policy"] == "same-origin"
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.headers["cache-control"] == "no-store"
        assert answer.headers["set-cookie"] is None
