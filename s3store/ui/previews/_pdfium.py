"""The program that `pdf` runs. It imports nothing of s3store, so that it starts quickly.

Given a PDF on its input, it writes one page as a PNG, or the number of pages and that page's text.
"""

import sys

import pypdfium2

_PIXELS, _CHARACTERS = 1800, 100_000


def main(what: str, number: str) -> None:
    document, output = pypdfium2.PdfDocument(sys.stdin.buffer.read()), sys.stdout.buffer
    page = document[min(int(number), len(document)) - 1]
    if what == "picture":
        page.render(scale=_PIXELS / max(page.get_size())).to_pil().save(output, "PNG")
    else:
        text = page.get_textpage().get_text_bounded()[:_CHARACTERS]
        output.write(f"{len(document)}\n{text}".encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
