"""Download from addresses that a model chose."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from ..errors import ConfigError
from ..tools.tool import ToolError

_MOST_REDIRECTS = 8
_NAT64 = ip_network("64:ff9b::/96")


class Refused(ToolError):
    def __init__(self, url: URL, status: int) -> None:
        super().__init__(f"{url} answered {status}.")
        self.status = status


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


class _Pinned(AbstractResolver):
    """Connects to the addresses that were checked, so that a second DNS answer cannot differ."""

    def __init__(self) -> None:
        self.addresses: list[ResolveResult] = []

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return self.addresses

    async def close(self) -> None:
        pass


class Gate:
    def __init__(self, only: Sequence[str] | None, private: Sequence[str], max_bytes: int) -> None:
        self._only = None if only is None else [_host(name) for name in only]
        self._private, self._max_bytes = [_host(name) for name in private], max_bytes

    def is_listed(self, url: str) -> bool:
        with suppress(ValueError):
            host = (URL(url).raw_host or "").rstrip(".")
            return self._only is None or any(f".{host}".endswith(f".{n}") for n in self._only)
        return False

    async def get(self, address: str) -> tuple[str, str, str, bytes]:
        """The final URL, the media type, the character set if one is declared, and the body."""
        resolver = _Pinned()
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=resolver, use_dns_cache=False),
            headers={"User-Agent": "Mozilla/5.0 (compatible; agentloop)"},
        ) as session:
            try:
                url = _url(address.strip())
                for _ in range(_MOST_REDIRECTS + 1):
                    resolver.addresses = await self._checked(url)
                    async with session.get(url, allow_redirects=False) as response:
                        if response.status // 100 == 3 and "Location" in response.headers:
                            url = url.join(_url(response.headers["Location"]))
                            continue
                        if response.status >= 300:
                            raise Refused(url, response.status)
                        body = await self._read(response)
                        return str(url), response.content_type, response.charset or "", body
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise ToolError(f"{address} could not be fetched: {error}") from None
        raise ToolError(f"{address} redirects more than {_MOST_REDIRECTS} times.")

    async def _checked(self, url: URL) -> list[ResolveResult]:
        if url.scheme not in ("http", "https") or not (host := url.raw_host):
            raise ToolError(f"{url} is not an http or https address.")
        if not self.is_listed(str(url)):
            raise ToolError(
                f"{host} is not among the allowed hosts: {', '.join(self._only or ())}."
            )
        loop, addresses = asyncio.get_running_loop(), []
        for family, _, proto, _, found in await loop.getaddrinfo(
            host, url.port, type=socket.SOCK_STREAM
        ):
            ip, port = str(found[0]), int(found[1])
            if not is_public(ip) and host.rstrip(".") not in self._private:
                raise ToolError(f"{host} has a private address, which may not be fetched.")
            addresses.append(
                ResolveResult(
                    hostname=host, host=ip, port=port, family=family, proto=proto, flags=0
                )
            )
        return addresses

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for data in response.content.iter_chunked(65_536):
            body += data
            if max(len(body), response.content_length or 0) > self._max_bytes:
                raise ToolError(f"{response.url} is too large (over {self._max_bytes:,} bytes).")
        return bytes(body)


def _host(name: str) -> str:
    with suppress(ValueError):
        if host := URL.build(host=name.strip("[]").removeprefix("*").strip(".").lower()).raw_host:
            return host
    raise ConfigError(f"{name!r} is not a host. Write it as 'python.org', with no scheme or port.")


def _url(text: str) -> URL:
    """A query that is already escaped stays as it is, because it may be signed."""
    url, query = URL(text), text.partition("#")[0].partition("?")[2]
    if not (query.isascii() and query.isprintable()) or " " in query:
        return url
    bare = str(url.with_query(None).with_fragment(None))
    return URL(f"{bare}?{query}", encoded=True) if query else url
