"""A program that turns a document on standard input into text: `KIND CHARSET URL`."""

import io
import re
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

_IN_MARGIN = "ancestor::nav or ancestor::header or ancestor::footer or ancestor::aside"
_MOST_LINKS, _MOST_MARGIN_LINKS = 500, 40


def decoded(body: bytes, charset: str) -> str:
    """As a browser would read it, to which "iso-8859-1" means windows-1252."""
    import webencodings

    known = webencodings.lookup(charset) or webencodings.lookup(charset.replace("-", ""))
    text: str = webencodings.decode(body, known or "utf-8")[0]
    return text


def _html_text(page: str | bytes, url: str) -> str:
    """The main text leaves out lists of links, which are all that an index page is for."""
    import trafilatura

    text = trafilatura.extract(page, url, output_format="markdown", include_links=True) or ""
    if (tree := trafilatura.load_html(page)) is None:
        return text
    title = " ".join((tree.findtext(".//title") or "").split())
    heading = f"# {title}" if title and title not in text[:500] else ""
    known = {url, *re.findall(r"\]\((\S+?)\)", text)}
    tree.make_links_absolute(url, handle_failures="discard")
    links: list[str] = []
    for path, most in ((f"//a[not({_IN_MARGIN})]", _MOST_LINKS), ("//a", _MOST_MARGIN_LINKS)):
        links += islice(_new_links(tree.xpath(path), known), most)
    listing = "\n".join(["Links:", *links]) if links else ""
    return "\n\n".join(filter(None, [heading, text, listing])) if text or links else ""


def _new_links(anchors: Any, known: set[str]) -> Iterator[str]:
    for anchor in anchors:
        target = "%20".join(anchor.get("href", "").partition("#")[0].split())
        words = anchor.text_content().split() or " ".join(anchor.xpath(".//@alt")).split()
        if target.startswith(("http://", "https://")) and target not in known:
            known.add(target)
            yield f"- [{' '.join(words)[:100]}]({target})"


def main() -> None:
    kind, charset, url = sys.argv[1:]
    body = sys.stdin.buffer.read()
    if kind == "pdf":
        import pypdf

        pages = pypdf.PdfReader(io.BytesIO(body)).pages
        text = "\n\n".join(page.extract_text() for page in pages)
    else:
        text = _html_text(decoded(body, charset) if charset else body, url)
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
