"""A program that turns a document on standard input into text: `KIND CHARSET URL`."""

import io
import sys


def main() -> None:
    kind, charset, url = sys.argv[1:]
    body = sys.stdin.buffer.read()
    if kind == "pdf":
        import pypdf

        pages = pypdf.PdfReader(io.BytesIO(body)).pages
        text = "\n\n".join(page.extract_text() for page in pages)
    else:
        import trafilatura

        page = body.decode(charset, "replace") if charset else body
        text = trafilatura.extract(page, url, output_format="markdown", include_links=True) or ""
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
