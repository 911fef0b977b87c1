"""A program that turns a document on standard input into text: `KIND CHARSET URL`."""

import io
import sys


def decoded(body: bytes, charset: str) -> str:
    """As a browser would read it, to which "iso-8859-1" means windows-1252."""
    import webencodings

    known = webencodings.lookup(charset) or webencodings.lookup(charset.replace("-", ""))
    text: str = webencodings.decode(body, known or "utf-8")[0]
    return text


def main() -> None:
    kind, charset, url = sys.argv[1:]
    body = sys.stdin.buffer.read()
    if kind == "pdf":
        import pypdf

        pages = pypdf.PdfReader(io.BytesIO(body)).pages
        text = "\n\n".join(page.extract_text() for page in pages)
    else:
        import trafilatura

        page = decoded(body, charset) if charset else body
        text = trafilatura.extract(page, url, output_format="markdown", include_links=True) or ""
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
