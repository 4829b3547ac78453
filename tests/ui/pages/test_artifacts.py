import pytest

from s3store import Filename

PLACE = {"conversation": "c", "name": "dir/a"}


@pytest.mark.parametrize(
    ("declared", "sent"),
    [
        ("text/html", "application/octet-stream"),
        ("application/xhtml+xml", "application/octet-stream"),
        ("text/javascript", "application/octet-stream"),
        ("image/png, text/html", "application/octet-stream"),
        ("IMAGE/SVG+XML; charset=utf-8", "image/svg+xml"),
    ],
)
def test_a_download_is_exact_and_never_a_page(site, declared, sent):
    site.archive.artifacts.put("c", "dir/a", data := bytes(range(256)), declared)
    answer = site.get("artifact-file", **PLACE)
    assert (answer.body, answer.headers["content-type"]) == (data, sent)
    assert answer.headers["content-disposition"] == 'attachment; filename="a"'
    assert answer.headers["content-security-policy"].startswith("sandbox;")


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"", "is empty"),
        (b"\xff\xfe", "No preview"),
        ("<b>Grüße</b>", "<b>Grüße</b>"),
        ("x" + "é" * 200_000, "é … the download has the rest"),
    ],
    ids=["empty", "binary", "text", "long"],
)
def test_previews(site, data, shown):
    site.archive.artifacts.put("c", "dir/a", data)
    assert shown in site.get("artifact", **PLACE).text


def test_a_kept_version_can_be_seen_and_downloaded(site):
    first = site.archive.artifacts.put("c", "dir/a", "draft")
    site.archive.artifacts.put("c", "dir/a", "final", keep_previous=True)
    earlier = site.ask(site.get("artifact", **PLACE).link(f"{first.version}</a>"))
    assert "draft" in earlier.text
    assert site.ask(earlier.link("Download")).body == b"draft"


def test_a_filename_is_listed_and_downloaded(site):
    site.archive.artifacts.put("c", Filename("in/<b>résumé\u202e.png"), b"picture")
    listing = site.get("conversation", id="c")
    page = site.ask(listing.link("<span>in/&lt;b&gt;résumé_.png"))
    assert "in/<b>résumé_.png" in page.text
    answer = site.ask(page.link("Download"))
    assert (answer.body, answer.headers["content-type"]) == (b"picture", "image/png")
    assert answer.headers["content-disposition"] == (
        "attachment; filename=\"_b_resume_.png\"; filename*=UTF-8''%3Cb%3Er%C3%A9sum%C3%A9_.png"
    )
