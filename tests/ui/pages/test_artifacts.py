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
        ("x" + "é" * 200_000, "é … line 1 goes on in the next page"),
    ],
    ids=["empty", "binary", "text", "long"],
)
def test_previews(site, data, shown):
    site.archive.artifacts.put("c", "dir/a", data)
    assert shown in site.get("artifact", **PLACE).text


def test_a_kept_version_can_be_seen_and_downloaded(site):
    first = site.archive.artifacts.put("c", "dir/a", "draft")
    site.archive.artifacts.put("c", "dir/a", "final", keep_previous=True)
    earlier = site.ask(site.get("artifact", **PLACE).link(f"{first.version}<small"))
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


def test_each_of_many_versions_is_listed_and_opens(site):
    for number in range(1, 61):
        site.archive.artifacts.put("c", "dir/a", f"draft {number}.", keep_previous=True)
    pages = [*site.walk(site.get("artifact", **PLACE), "Older")]
    for number in 1, 10, 11, 30, 60:
        [link] = filter(None, (page.link(f"{number}<small") for page in pages))
        assert f"draft {number}." in site.ask(link).text
    missing = site.get("artifact", **PLACE, version=61)
    assert (missing.status, "Its latest is 60" in missing.text) == (404, True)


async def test_adks_versions_have_adks_numbers_even_after_a_delete(site):
    adk = pytest.importorskip("s3store.integrations.adk", exc_type=ImportError)
    service = adk.AdkArtifactService(site.archive)
    file = {"app_name": "shop", "user_id": "ann", "session_id": "s", "filename": "my notes.txt"}
    await service.save_artifact(**file, artifact={"text": "deleted"})
    await service.delete_artifact(**file)
    for text in "first", "second", "third":
        await service.save_artifact(**file, artifact={"text": text})
    for number in await service.list_versions(**file):
        saved = (await service.load_artifact(**file, version=number)).text
        place = {"scope": ["shop", "ann"], "conversation": "s", "name": "my notes.txt"}
        page = site.get("artifact", **place, version=number)
        assert f"Version {number} " in page.text and f"<li>{saved}</li>" in page.html
        assert site.ask(page.link("Download")).html == saved
