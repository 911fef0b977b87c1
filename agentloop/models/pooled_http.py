"""The SDK's HTTP client, as a thin shell around aiohttp.

The SDK's own aiohttp adapter converts each URL and header several times over, and the SDK reads an
error's body whole, however large.
"""

from __future__ import annotations

import ssl
import urllib.request
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import aiohttp
import httpx2
import openai
from yarl import URL

from .frames import BadReply, parse

LARGEST_ERROR = 65_536
CONNECT_SECONDS = 20
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Refused(openai.OpenAIError):
    """Any status but success. The SDK lets its own kind of error through untouched."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        try:
            self.body = parse(body)
        except BadReply:
            text = body.decode(errors="replace").strip()
            self.body = "a web page" if text.startswith("<") else text or "no explanation"


class PooledHttp(httpx2.AsyncClient):
    """Follows no redirect and keeps no cookie, since either could carry a secret elsewhere."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        # aiohttp would pool a connection that we asked to close, unless the server said so too.
        self._sessions = {
            closes: aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, force_close=closes),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            )
            for closes in (False, True)
        }

    def build_request(self, method: str, url: Any, **fields: Any) -> httpx2.Request:
        parts = {"url": url, "headers": fields["headers"], "data": fields.get("content")}
        return httpx2.Request(method, _parsed(url), stream=httpx2.ByteStream(b""), extensions=parts)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        parts = request.extensions
        url, route = _route(parts["url"])
        session = self._sessions[("connection", "close") in parts["headers"]]
        answer = await session.request(
            request.method, url, headers=parts["headers"], data=parts["data"], **route
        )
        response = _Response(answer, request)
        if answer.status >= 300:
            raise Refused(
                answer.status, await read_at_most(response, LARGEST_ERROR), answer.headers
            )
        return response

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()


class _Response(httpx2.Response):
    def __init__(self, answer: aiohttp.ClientResponse, request: httpx2.Request) -> None:
        super().__init__(answer.status, stream=httpx2.AsyncByteStream(), request=request)
        self._answer = answer

    def aiter_bytes(self, chunk_size: int | None = None) -> Any:
        return self._answer.content.iter_any()

    async def aclose(self) -> None:
        self._answer.release()  # this hangs up unless the body was read to its end


async def read_at_most(response: httpx2.Response, limit: int) -> bytes:
    body = bytearray()
    try:
        async for data in response.aiter_bytes():
            body += data
            if len(body) > limit:
                break
    finally:
        await response.aclose()
    return bytes(body[:limit])


_parsed = lru_cache(256)(httpx2.URL)


@lru_cache(256)
def _route(address: str) -> tuple[URL, dict[str, Any]]:
    """aiohttp could read the proxy variables itself, but does it in a thread for each request."""
    url, route = URL(address), dict[str, Any](allow_redirects=False)
    if url.scheme == "https":
        route["ssl"] = _tls()
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy and url.host not in _LOOPBACK and not urllib.request.proxy_bypass(url.authority):
        route["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
    return url, route


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
