import io
import re
import sys

import pytest

Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def preview(site):
    def get(name, data, *declared, **query):
        site.archive.artifacts.put("c", name, data, *declared)
        return site.get("artifact", conversation="c", name=name, **query)

    return get


def document(page):
    return re.search('(?s)<article class="card markdown">(.*)</article>', page.html)[1]


def cells(page):
    rows = re.findall("(?s)<tr>(.*?)</tr>", page.html)
    return [re.findall("(?s)<(?:th|div)>(.*?)</", row) for row in rows]


def test_markdown_is_a_document_with_its_source_behind_it(site, preview):
    page = preview("notes", "# Title\n\n|a|\n|-:|\n|**1**|\n", "text/markdown; charset=utf-8")
    assert "<h1>Title</h1>" in document(page)
    assert '<td class="to-right"><strong>1</strong></td>' in document(page)
    assert "<li># Title</li>" in site.ask(page.link("Source")).html


def test_markdown_has_no_stored_html_no_image_and_no_link_into_the_dashboard(preview):
    text = (
        "<script>1</script>\n\n<b id=b>x</b> ![chart](https://example.com/c.png) [in](stores) "
        "[js](javascript:void(0)) [far](//example.com) [out](https://example.com/ 'title')"
    )
    shown = document(preview("a.md", text))
    assert {*re.findall(r"<(\w+)", shown)} == {"p", "a"}
    assert re.findall('href="(.*?)"', shown) == [
        "https://example.com/c.png",
        "https://example.com/",
    ]
    assert "[Image: chart]" in shown and "&lt;script&gt;" in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "word\n" * 70_000),
        ("a.md", f"[a]: https://example.com/{'x' * 50_000}\n\n{'[a] ' * 100}"),
        ("a.md", f"{'|a' * 200}|\n{'|-' * 200}|\n" + "|\n" * 200 + "\nend"),
        ("a.csv", 'a,b\n"never closed'),
    ],
    ids=["long", "many links", "many cells", "no table"],
)
def test_what_cannot_be_shown_as_such_is_shown_as_lines(preview, name, text):
    page = preview(name, text)
    assert "Lines 1 to" in page.text and len(page.body) < 400_000


@pytest.mark.parametrize(("name", "mark"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_csv_is_a_table_with_every_row(site, preview, name, mark):
    text = f'\ufeffn{mark}note\r\n0{mark}"<b>{mark}\nx"\r\n' + "\r\n".join(map(str, range(1, 450)))
    pages = [*site.walk(preview(name, text), "Later")]
    assert cells(pages[0])[:2] == [["", "n", "note"], ["0", f"&lt;b&gt;{mark}\nx"]]
    assert [int(row[0]) for page in pages for row in cells(page)[1:]] == [*range(450)]
    assert cells(site.ask(pages[0].link("End"))) == cells(pages[-1])


def test_a_pdfs_pages_are_pictures(site, preview):
    red, blue = (Image.new("RGB", (600, 20), colour) for colour in ("red", "blue"))
    red.save(pdf := io.BytesIO(), "PDF", save_all=True, append_images=[blue])
    second = site.ask(preview("a.pdf", pdf.getvalue()).link("Later"))
    assert "Page 2 of 2" in second.text
    picture = site.ask(re.search('<img src="(.*png)"', second.html)[1].replace("&amp;", "&"))
    assert picture.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(picture.body)).getpixel((9, 9))[:3] == pytest.approx(
        (0, 0, 255), abs=5
    )


def test_a_damaged_pdf_says_so(preview):
    assert "This PDF is damaged" in preview("a.pdf", b"%PDF-1.7 and no more").text


@pytest.mark.parametrize(("limit", "amount"), [("_SECONDS", 0.001), ("_MEMORY_BYTES", 2**20)])
def test_a_pdf_that_passes_a_limit_is_not_drawn(preview, monkeypatch, limit, amount):
    if limit == "_MEMORY_BYTES" and sys.platform != "linux":
        pytest.skip("Only Linux limits the memory.")
    Image.new("RGB", (600, 600)).save(pdf := io.BytesIO(), "PDF")
    assert preview("a.pdf", pdf.getvalue(), format="png").status == 200
    monkeypatch.setattr(f"s3store.ui.previews.pdf.{limit}", amount)
    assert "whose pages can be drawn" in preview("a.pdf", pdf.getvalue(), format="png").text


def test_an_svg_is_an_image_unless_a_line_is_asked_for(preview):
    assert "The image a.svg" in preview("a.svg", "<svg/>").html
    assert "&lt;svg/&gt;</li>" in preview("a.svg", "<svg/>", offset=0).html
