"""The direct path: aiohttp, on connections that all models of one event loop share."""

from __future__ import annotations

import asyncio
import urllib.request
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from ...util.aio import loop_scope
from .base import (
    CONNECT_SECONDS,
    LARGEST_ERROR,
    LOOPBACK,
    Refused,
    Response,
    Unreachable,
    free_socket,
    read_at_most,
    trusted_certificates,
)

_WORTH_A_WRITE = 65_536  # bytes
_OUR_HEADERS = {"content-type": "application/json", "user-agent": "agentloop"}


class AiohttpClient:
    """Follows no redirect and keeps no cookie, since either could carry a secret elsewhere."""

    errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)

    def __init__(self, base_url: str, headers: Mapping[str, str]) -> None:
        self._base_url, self._headers = base_url, {**_OUR_HEADERS, **headers}
        self._pool = loop_scope().get(_Pool)

    def room(self) -> asyncio.Semaphore:
        return free_socket()

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response:
        return await self._send("POST", f"{self._base_url}/{path}", body, keep_alive)

    async def get(self, url: str) -> Response:
        return await self._send("GET", url, None, keep_alive=True)

    async def _send(self, method: str, url: str, body: bytes | None, keep_alive: bool) -> Response:
        session, route = self._pool.sessions[keep_alive], _route(url)
        data = body and _Uncopied(body)
        try:
            answer = await session.request(method, headers=self._headers, data=data, **route)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(str(error.__cause__ or "") or "timed out") from error
        # These two would quote the proxy's address, which may hold a password.
        except aiohttp.ClientHttpProxyError as error:
            if error.status >= 500 or error.status in (408, 429):
                raise Refused(error.status, b"the proxy did not connect", {}) from None
            raise Unreachable(f"the proxy answered {error.status}") from None
        except aiohttp.InvalidURL:
            raise Unreachable("its address, or the proxy's, is not valid") from None
        if answer.status >= 300:
            said = await read_at_most(_Body(answer), LARGEST_ERROR)
            raise Refused(answer.status, said, answer.headers)
        return _Body(answer)


class _Uncopied(aiohttp.BytesPayload):
    """aiohttp would join a body to its headers, and a long conversation is costly to copy."""

    async def write_with_length(self, writer: AbstractStreamWriter, length: int | None) -> None:
        if self.size and self.size > _WORTH_A_WRITE:
            writer.send_headers()
        await super().write_with_length(writer, length)


class _Body:
    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        self._answer = answer

    def aiter_bytes(self) -> AsyncIterator[bytes]:
        return self._answer.content.iter_any()

    async def aclose(self) -> None:
        self._answer.release()


class _Pool:
    def __init__(self) -> None:
        # A header would not do: aiohttp pools a connection unless the server says "close" too.
        self.sessions = {
            keep_alive: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            )
            for keep_alive in (True, False)
        }
        for session in self.sessions.values():
            loop_scope().cleanup.push_async_callback(session.close)


@lru_cache(256)
def _route(address: str) -> dict[str, Any]:
    """aiohttp could read the proxy variables itself, but does it in a thread for each request."""
    url = URL(address)
    route: dict[str, Any] = {"url": url, "allow_redirects": False}
    if url.scheme == "https":
        route["ssl"] = trusted_certificates()
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and url.host not in LOOPBACK and not urllib.request.proxy_bypass(url.authority):
        route["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
        if not route["proxy"].lower().startswith(("http://", "https://")):
            raise Unreachable("a proxy variable is set, and only HTTP proxies can be used")
    return route
