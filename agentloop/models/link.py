"""A model's share of one event loop: its connection, its queues, and its server's own pages."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextlib import nullcontext
from typing import Any
from urllib.parse import urljoin

from pydantic_core import to_json

from ..errors import ModelError
from ..util.secrets import without_secrets
from .apis.sse import BadReply, parse
from .http.base import Refused, Response, Transport, Unreachable, read_at_most

_PAGE_SECONDS = 5
_LARGEST_PAGE = 16 * 2**20


class NotUpYet(ModelError):
    """The server may well give this page later."""


class Link:
    def __init__(self, url: str, http: Transport, max_concurrency: int | None) -> None:
        self.url, self.http = url, http
        self.slots = asyncio.Semaphore(max_concurrency) if max_concurrency else nullcontext()
        self.line = asyncio.Lock()
        """Of requests that wait for the model's throttle."""
        self.asking = asyncio.Lock()
        """Held while a page is read, so that a burst of runs reads it once."""

    async def get(self, page: str) -> Any:
        url = urljoin(f"{self.url}/", page)
        return await self._read(url, self.http.get(url))

    async def post(self, path: str, body: object) -> Any:
        return await self._read(f"{self.url}/{path}", self.http.post(path, to_json(body), True))

    async def _read(self, url: str, request: Awaitable[Response]) -> Any:
        try:
            async with asyncio.timeout(_PAGE_SECONDS):
                return parse(await read_at_most(await request, _LARGEST_PAGE))
        except Refused as refused:
            problem, may_pass = f"it answered {refused.status}", refused.status == 503
        except BadReply as bad:
            problem, may_pass = str(bad), False
        except self.http.errors as error:
            problem, may_pass = str(error) or "it timed out", isinstance(error, Unreachable)
        message = without_secrets(f"Could not read {url}: {problem}. Check URL and key.")
        raise (NotUpYet if may_pass else ModelError)(message)
