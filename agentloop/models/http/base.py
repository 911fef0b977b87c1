"""What carries a request's bytes: our own connection pool, or the OpenAI SDK."""

import asyncio
import os
import ssl
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any, Protocol

from ...util.aio import loop_scope
from ..apis.sse import BadReply, parse

LOOPBACK = ("127.0.0.1", "localhost", "::1")
LARGEST_ERROR = 65_536
CONNECT_SECONDS = 20  # every later silence is timed by the attempt


class Unreachable(OSError):
    """No connection was made, so nothing was sent."""


class Refused(Exception):
    """Any status but success."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        try:
            self.body = parse(body)
        except BadReply:
            text = body.decode(errors="replace").strip()
            self.body = "a web page" if text.startswith("<") else text or "no explanation"


class Response(Protocol):
    def aiter_bytes(self) -> AsyncIterator[bytes]: ...

    async def aclose(self) -> None:
        """Hangs up, unless the body was read to its end."""


class Transport(Protocol):
    errors: tuple[type[Exception], ...]
    """What it and its responses raise when the network fails. OSError is among them."""

    def room(self) -> AbstractAsyncContextManager[Any]:
        """Held around a request. Entering it waits until a connection may be used."""

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response: ...

    async def get(self, url: str) -> Response: ...


def free_socket() -> asyncio.Semaphore:
    """Counts out as many as the process may open now, less some for its files."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    by_limit = loop_scope().get(_Sockets)
    if limit not in by_limit:
        most = max(limit - max(limit // 8, 32), 1) if limit > 0 else sys.maxsize
        by_limit[limit] = asyncio.Semaphore(most)
    return by_limit[limit]


class _Sockets(dict[int, asyncio.Semaphore]):
    pass


@cache
def trusted_certificates() -> ssl.SSLContext:
    """The trust that the OpenAI SDK has: the system's store, or SSL_CERT_FILE."""
    from httpx2 import create_ssl_context

    return create_ssl_context()


async def read_at_most(response: Response, limit: int) -> bytes:
    body = bytearray()
    try:
        async for data in response.aiter_bytes():
            body += data
            if len(body) > limit:
                break
    finally:
        await response.aclose()
    return bytes(body[:limit])
