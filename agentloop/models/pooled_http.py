"""The default transport: aiohttp, on connections that all models of one event loop share."""

from __future__ import annotations

import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Mapping
from functools import cache, lru_cache
from typing import Any

import aiohttp
from yarl import URL

from ..per_loop import loop_scope
from .transport import CONNECT_SECONDS, LARGEST_ERROR, Refused, Response, Unreachable, read_at_most

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class PooledHttp:
    """Follows no redirect and keeps no cookie, since either could carry a secret elsewhere."""

    errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)

    def __init__(self, base_url: str, headers: Mapping[str, str]) -> None:
        self._base_url, self._headers = base_url, headers
        scope = loop_scope()
        if PooledHttp not in scope.values:
            scope.values[PooledHttp] = {True: _session(True), False: _session(False)}
            for session in scope.values[PooledHttp].values():
                scope.cleanup.push_async_callback(session.close)
        self._sessions: dict[bool, aiohttp.ClientSession] = scope.values[PooledHttp]

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response:
        return await self._send("POST", f"{self._base_url}/{path}", body, keep_alive)

    async def get(self, url: str) -> Response:
        return await self._send("GET", url, None, keep_alive=True)

    async def _send(self, method: str, url: str, body: bytes | None, keep_alive: bool) -> Response:
        session, route = self._sessions[keep_alive], _route(url)
        try:
            answer = await session.request(method, headers=self._headers, data=body, **route)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(str(error.__cause__ or "") or "timed out") from error
        if answer.status >= 300:
            said = await read_at_most(_Body(answer), LARGEST_ERROR)
            raise Refused(answer.status, said, answer.headers)
        return _Body(answer)


class _Body:
    def __init__(self, answer: aiohttp.ClientResponse) -> None:
        self._answer = answer

    def aiter_bytes(self) -> AsyncIterator[bytes]:
        return self._answer.content.iter_any()

    async def aclose(self) -> None:
        self._answer.release()


def _session(keep_alive: bool) -> aiohttp.ClientSession:
    """A header would not do: aiohttp pools a connection unless the server says "close" too."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=_most_sockets(), force_close=not keep_alive),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
    )


def _most_sockets() -> int:
    """Past this, requests wait for a connection, and the rest of the process can open files."""
    return max(os.sysconf("SC_OPEN_MAX") * 3 // 4, 0) if hasattr(os, "sysconf") else 0


@lru_cache(256)
def _route(address: str) -> dict[str, Any]:
    """aiohttp could read the proxy variables itself, but does it in a thread for each request."""
    url = URL(address)
    route: dict[str, Any] = {"url": url, "allow_redirects": False}
    if url.scheme == "https":
        route["ssl"] = _tls()
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and url.host not in _LOOPBACK and not urllib.request.proxy_bypass(url.authority):
        route["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
    return route


@cache
def _tls() -> ssl.SSLContext:
    """The trust that the OpenAI SDK has: the system's store, or SSL_CERT_FILE."""
    from httpx2 import create_ssl_context

    return create_ssl_context()
