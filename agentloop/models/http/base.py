"""What carries a request's bytes: our connection pool, or a user's own SDK client."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from ..apis.sse import BadReply, parse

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
