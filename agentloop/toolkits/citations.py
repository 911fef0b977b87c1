"""Keep a report honest about its sources."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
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
_SENTENCE_MARKS = ".,;:!?'*_"
_REMOVED = "[citation removed: this page was never fetched]"
_NOT_FOUND = "[these words are not on the page cited]"
_PASSAGE = re.compile(
    r"(?:^>.*\n)+\n?.*|^.+(?:\n(?![-*+>#|\n]|\d+[.)] ).+)*(?:\n\n\W*Sources?\W*:.*)?", re.MULTILINE
)
_FOOTNOTE = re.compile(r"^[ *-]*(?:\[\^?(\w+)\]:?|(\d+)\.) (.*)", re.MULTILINE)
_QUOTED = re.compile(
    r'(?<!\w)"([^"]+)"|[“„]([^“”]+)[”“]|«([^«»]+)»|(?:「|‘)([^「」‘’]+)(?:」|’(?!\w))|((?:^>.*\n?)+)',
    re.M,
)
_WORD = re.compile(r"(?<![\w%-])-\d+|[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_GAP = re.compile(r"\.{3}|…|\[[^\[\]]*\]")  # words that the writer left out or put in


def check_citations(report: str, fetched: Iterable[str]) -> tuple[str, list[str]]:
    """Take out links to pages that were not fetched, and mark quotations that are not on theirs.

    Returns the report, and those links and quotations. Quotations are checked only if `fetched`
    maps each URL to its text, as `Web.fetched` does. Claims in other words are not checked.
    """
    report, removed = _without_unread_links(report, fetched)
    if not isinstance(fetched, Mapping):
        return report, removed
    quotations = _Quotations({_page(url): text for url, text in fetched.items()})
    prose = masked(report, find_code(report))
    for end, _ in reversed(misquoted := list(quotations.not_found(report, prose))):
        report = f"{report[:end]} {_NOT_FOUND}{report[end:]}"
    return report, removed + [f'"{quoted}"' for _, quoted in misquoted]


def urls_in(text: str) -> list[str]:
    links = _CITATION.finditer(text)
    urls = (link["link"] or link["auto"] or link["bare"].rstrip(_SENTENCE_MARKS) for link in links)
    return list(dict.fromkeys(urls))


def hosts_in(text: str) -> list[str]:
    authorities = (_page(url).partition("/")[0].rpartition("@")[2] for url in urls_in(text))
    return [re.sub(r":\d*$", "", each) for each in authorities]


def _without_unread_links(report: str, fetched: Iterable[str]) -> tuple[str, list[str]]:
    known, removed = set(map(_page, fetched)), dict[str, None]()

    def check(found: re.Match[str]) -> str:
        written = found["link"] or found["auto"] or found["bare"]
        url = written.rstrip(_SENTENCE_MARKS) if found["bare"] else written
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


class _Quotations:
    def __init__(self, pages: Mapping[str, str | None]) -> None:
        self._pages = pages
        self._words = cache(lambda page: _words(re.sub(r"\]\(\S+?\)", "", pages[page] or "")))

    def not_found(self, report: str, prose: str) -> Iterator[tuple[int, str]]:
        """The end and the words of each quotation that is on no page cited in its passage."""
        notes = {label or number: text for label, number, text in _FOOTNOTE.findall(prose)}
        for passage in _PASSAGE.finditer(prose):
            marks = set(re.findall(r"\[\^?(\w+)\]", passage[0]))
            sources = " ".join([passage[0], *(notes.get(mark, "") for mark in marks)])
            cited = set(map(_page, urls_in(sources))) & self._pages.keys()
            if not cited or any(self._pages[page] is None for page in cited):
                continue
            text = _CITATION.sub(lambda link: "\0" * len(link[0]), passage[0])
            for found in _QUOTED.finditer(text):
                start, end = (passage.start() + at for at in found.span(found.lastindex or 0))
                quoted = report[start:end]
                if found[5]:  # a block, which may end on its source
                    quoted = _CITATION.sub("", quoted).replace(">", "").strip(" \n—–-()")
                if self._is_missing(quoted, cited):
                    yield passage.start() + found.start() + len(found[0].rstrip()), quoted

    def _is_missing(self, quoted: str, cited: set[str]) -> bool:
        parts = [_words(part) for part in _GAP.split(_CITATION.sub("…", quoted))]
        is_only_a_term = len(" ".join(parts).split()) < 2 and not re.search(r"\d", quoted)
        is_on = (_are_in_order(parts, self._words(page)) for page in cited)
        return not (is_only_a_term or any(is_on))


def _are_in_order(parts: list[str], text: str) -> bool:
    position = 0
    for part in filter(str.strip, parts):
        if (found := text.find(part, position)) < 0:
            return False
        position = found + len(part) - 1
    return True


def _words(text: str) -> str:
    """Letter case, marks and spacing do not count. In Chinese and Japanese each sign is a word."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("−", "-")
    return f" {' '.join(_WORD.findall(plain))} "


def _is_an_example(report: str, code: Code) -> bool:
    """Not a URL that is only set as code, nor the prose that follows a stray mark."""
    text = report[code.start : code.end]
    return code.is_certain and len(text.split()) > 1 and not text.startswith("` ")


def _page(url: str) -> str:
    address = re.sub(r"^(\w+:)?//", "", unquote(url.strip().partition("#")[0]))
    host, slash, path = address.partition("/")
    return f"{host.lower()}{slash}{path}".rstrip("/")
