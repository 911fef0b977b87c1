"""Keep a report honest about its sources."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from ..util.markdown import Code, find_code, masked

_STOPS = r"\s<>()\[\]\"`|\u2010-\u2027\u3000-\u303f\uff00-\uff65"  # dashes, quotes, CJK marks
_URL = rf"(?:https?://|(?<![\w/.])www\.)(?:[^{_STOPS}]|\([^\s<>()]*\))+"
_TARGET = r"(?:https?://|www\.|//)(?:[^\s<>()]|\([^\s<>()]*\))+"
_CITATION = re.compile(
    rf"!?\[(?P<label>[^\[\]]{{0,500}})\]\(<?(?P<link>{_TARGET})>?(?: \"[^\"\n]*\")?\)"
    rf"|<(?P<auto>{_TARGET})>|(?P<bare>{_URL})",
    re.IGNORECASE,
)
_REMOVED = "[citation removed: this page was never fetched]"


def check_citations(report: str, fetched: Iterable[str]) -> tuple[str, list[str]]:
    """Take out every link to a page that was not fetched. Returns the report and those links.

    It checks that a page was read, not that the page says what the report claims.
    """
    known, removed = set(map(_page, fetched)), dict[str, None]()

    def check(found: re.Match[str]) -> str:
        written = found["link"] or found["auto"] or found["bare"]
        url = written.rstrip(".,;:!?'*_") if found["bare"] else written
        label = found["label"] or ""
        if _page(url) not in known or not _page(url).startswith(_page(label)):
            label = _CITATION.sub(check, label)  # a label may itself be a URL
        if _page(url) in known or _page(written) in known:
            return found[0].replace(found["label"] or "", label, 1)
        removed[url] = None
        return f"{label.replace(_REMOVED, '')} {_REMOVED}".lstrip() + written[len(url) :]

    prose = masked(report, [code for code in find_code(report) if _is_an_example(report, code)])

    def check_prose(found: re.Match[str]) -> str:
        url_start = max(map(found.start, ("link", "auto", "bare")))
        return found[0] if prose[url_start] == "`" else check(found)

    return _CITATION.sub(check_prose, report), list(removed)


def _is_an_example(report: str, code: Code) -> bool:
    """Not a URL that is only set as code, nor the prose that follows a stray mark."""
    text = report[code.start : code.end]
    return code.is_certain and len(text.split()) > 1 and not text.startswith("` ")


def _page(url: str) -> str:
    address = re.sub(r"^(\w+:)?//", "", unquote(url.strip().partition("#")[0]))
    host, slash, path = address.partition("/")
    return f"{host.lower()}{slash}{path}".rstrip("/")
