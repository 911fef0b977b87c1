"""Search the web and read its pages."""

from __future__ import annotations

import json
import re
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL
from typing import Any
from urllib.parse import urlencode, urlsplit

import anyio
from anyio import to_thread

from ..context import RunContext
from ..errors import ConfigError, check_positive
from ..tools.tool import Tool, ToolError
from ..util.extras import needs_extra
from .extract import decoded
from .pages import characters_within, page_tokens

_PAGE_CHARACTERS = 20_000
_REMEMBERED_CHARACTERS = 64 * 2**20
_REMEMBERED_URLS = 10_000
_RESULTS = 8
_SOURCE = "Source: "
MORE_FOLLOWS = "[More follows. Go on with offset="


class Web:
    """`fetch_url` and `web_search`. Private addresses are refused, after redirects and DNS too.

    Args:
        only: The hosts that may be fetched, each with its subdomains. By default, any.
        allow_private: Hosts that may have a private address.
        searxng: The URL of a SearXNG instance to search with, in place of ddgs.
        search: Whether to offer `web_search`, whose queries go to a search engine.
        timeout: Seconds for one fetch or search.
        max_bytes: The largest download, after decompression.
    """

    def __init__(
        self,
        *,
        only: Sequence[str] | None = None,
        allow_private: Sequence[str] = (),
        searxng: str | None = None,
        search: bool = True,
        timeout: float = 30,
        max_bytes: int = 10 * 2**20,
    ) -> None:
        from .fetch import Gate

        check_positive("timeout", timeout, whole=False, required=True)
        check_positive("max_bytes", max_bytes, whole=True, required=True)
        if isinstance(only, str) or isinstance(allow_private, str):
            raise ConfigError("only and allow_private are lists of hosts, such as ['python.org'].")
        with needs_extra("web"):
            for package in ("trafilatura", "pypdf", "webencodings"):
                if not find_spec(package):
                    import_module(package)
        self._gate, self._searxng = Gate(only, allow_private, max_bytes), searxng
        self._search_gate = Gate(
            None, [urlsplit(searxng).hostname or ""] if searxng else [], max_bytes
        )
        self._timeout = timeout
        self.fetched: OrderedDict[str, str | None] = OrderedDict()
        """The last 10,000 URLs that were read, as asked for and after redirects, with their text.

        The oldest texts become None, once all of them would take too much memory.
        """
        functions: list[Any] = [self.fetch_url, self.web_search] if search else [self.fetch_url]
        self._tools = [Tool(function, idempotent=True) for function in functions]

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools)

    async def fetch_url(self, url: str, offset: int = 0, context: RunContext | None = None) -> str:
        """Read the main text and the links of a web page, a text file or a PDF.

        Args:
            url: An http or https address.
            offset: The character to start from, to go on in a long page.
        """
        if offset <= 0 or (text := self.fetched.get(url)) is None:
            try:
                with anyio.fail_after(self._timeout):
                    final_url, kind, charset, body = await self._gate.get(url)
                    text = await _text_of(kind, charset, final_url, body)
            except TimeoutError:
                raise ToolError(f"{url} took more than {self._timeout:g} seconds.") from None
            text = f"{_SOURCE}{final_url}\n\n{text}"
            self._remember([url, final_url], text)
        start = max(offset, 0)
        fits = characters_within(text[start : start + _PAGE_CHARACTERS], page_tokens(context))
        if (end := start + fits) < len(text):
            return f"{text[start:end]}\n{MORE_FOLLOWS}{end}.]"
        return text[start:] or f"[The page has only {len(text):,} characters.]"

    async def web_search(self, query: str) -> str:
        """Search the web. Read a result with fetch_url before you rely on it.

        Args:
            query: What to search for.
        """
        try:
            with anyio.fail_after(self._timeout):
                hits = await (self._ask_searxng(query) if self._searxng else _ask_ddgs(query))
        except TimeoutError:
            raise ToolError(f"the search took more than {self._timeout:g} seconds.") from None
        usable = [hit for hit in hits if self._gate.is_listed(hit[1])][:_RESULTS]
        lines = (f"{title}\n{url}\n{snippet[:400]}" for title, url, snippet in usable)
        return "\n\n".join(lines) or "[No results.]"

    def _remember(self, urls: list[str], text: str) -> None:
        for url in urls:
            self.fetched[url] = text
            self.fetched.move_to_end(url)
        while len(self.fetched) > _REMEMBERED_URLS:
            self.fetched.popitem(last=False)
        kept = 0
        for url in reversed(list(self.fetched)):
            if (kept := kept + len(self.fetched[url] or "")) > _REMEMBERED_CHARACTERS:
                self.fetched[url] = None

    async def _ask_searxng(self, query: str) -> list[tuple[str, str, str]]:
        from .fetch import Refused

        parameters = urlencode({"q": query, "format": "json"})
        url = f"{(self._searxng or '').rstrip('/')}/search?{parameters}"
        try:
            results = json.loads((await self._search_gate.get(url))[3])["results"]
            return [(r.get("title") or "", r["url"], r.get("content") or "") for r in results]
        except Refused as refusal:
            if refusal.status != 403:  # which is how it says that a format is off
                raise
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise ToolError(
            "SearXNG sent no JSON results. Enable json under search.formats in its settings.yml."
        )


def sources_in(text: str) -> list[str]:
    """Where the pages in a text, as `fetch_url` returned them, came from after redirects."""
    return re.findall(rf"^{_SOURCE}(\S+)\n\n", text, re.MULTILINE)


async def _ask_ddgs(query: str) -> list[tuple[str, str, str]]:
    with needs_extra("web"):
        from ddgs import DDGS
    results = await to_thread.run_sync(
        lambda: DDGS().text(query, max_results=2 * _RESULTS),
        abandon_on_cancel=True,  # or the timeout would wait for the thread
    )
    return [(result["title"], result["href"], result["body"]) for result in results]


async def _text_of(kind: str, charset: str, url: str, body: bytes) -> str:
    if body.startswith(b"%PDF-"):
        kind = "pdf"
    elif "html" in kind:
        kind = "html"
    elif kind.startswith("text/") or kind.endswith(("json", "xml", "javascript", "yaml", "toml")):
        return decoded(body, charset)
    else:
        raise ToolError(f"{url} is {kind}. Only HTML, text and PDF can be read.")
    # A process, because a thread that is stuck on a hostile document cannot be stopped.
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("extract.py")),
        kind,
        charset,
        url,
    ]
    text = await _output_of(command, body)
    if not text:
        raise ToolError(
            f"{url} has no readable text. It may be damaged, scanned or need JavaScript."
        )
    return text


async def _output_of(command: list[str], body: bytes) -> str:
    """What a program prints for `body`, or nothing if it fails. Cancelling kills it."""
    # A file, because writing to a pipe fails if the program ends before it has read everything.
    with tempfile.TemporaryFile() as document:
        document.write(body)
        document.seek(0)
        process = await anyio.open_process(command, stdin=document, stderr=DEVNULL)
    async with process:
        assert process.stdout
        try:
            output = b"".join([chunk async for chunk in process.stdout])
            code = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
    return output.decode().strip() if code == 0 else ""
