"""The program that `pdf` runs. It imports nothing of s3store, so that it starts quickly.

Given a PDF on its input, it writes one page as a PNG, or the number of pages and that page's text.
"""

import sys
from contextlib import suppress

import pypdfium2

_PIXELS, _CHARACTERS = 1800, 100_000


def main(what: str, number: str, memory_bytes: str) -> None:
    """Write the `picture` or the `text` of the page with that number, or else of the last."""
    if sys.platform == "linux":  # macOS does not enforce this limit, and Windows lacks it.
        import resource

        with suppress(ValueError):  # The process has a lower limit already.
            resource.setrlimit(resource.RLIMIT_DATA, (int(memory_bytes),) * 2)
    document, output = pypdfium2.PdfDocument(sys.stdin.buffer.read()), sys.stdout.buffer
    page = document[min(int(number), len(document)) - 1]
    if what == "picture":
        page.render(scale=_PIXELS / max(page.get_size())).to_pil().save(output, "PNG")
    else:
        text = page.get_textpage().get_text_bounded()[:_CHARACTERS]
        output.write(f"{len(document)}\n{text}".encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
