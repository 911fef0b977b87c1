"""Carry bytes through the OpenAI SDK. Imported on first use, because the SDK is slow to load."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from functools import cache
from typing import Any

import aiohttp
import httpx2
import openai

from ..per_loop import loop_scope
from .endpoint import Endpoint
from .frames import BadReply, parse

_LARGEST_ERROR = 65_536
_TIMEOUT = httpx2.Timeout(None, connect=20)  # silences are timed by the attempt
NETWORK_ERRORS = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError)


class Refused(openai.OpenAIError):
    def __init__(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        try:
            self.body = parse(body)
        except BadReply:
            text = body.decode(errors="replace").strip()
            self.body = "a web page" if text.startswith("<") else text or "no explanation"


class _Http(openai.DefaultAioHttpClient):
    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        # No redirect is followed and no cookie kept: either could carry a secret elsewhere.
        response: httpx2.Response = await self._transport_for_url(request.url).handle_async_request(
            request
        )
        response.request = request
        if response.status_code < 300:
            return response
        # The SDK would read an error's body whole, however large.
        body = await read_at_most(response, _LARGEST_ERROR)
        raise Refused(response.status_code, body, response.headers)


class _Sdk(openai.AsyncOpenAI):
    """Sends only the headers that it was given, so OPENAI_* variables reach no one else."""

    own_headers: dict[str, Any]

    @property
    def default_headers(self) -> dict[str, Any]:
        return self.own_headers


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def connect(endpoint: Endpoint, headers: Mapping[str, str]) -> openai.AsyncOpenAI:
    """A client on this event loop's connection pool."""
    scope = loop_scope()
    if (http := scope.values.get(_Http)) is None:
        limits = httpx2.Limits(max_connections=0, keepalive_expiry=15)
        http = scope.values[_Http] = _Http(verify=_tls(), limits=limits, timeout=_TIMEOUT)
        scope.cleanup.push_async_callback(http.aclose)
    sdk = _Sdk(
        base_url=endpoint.base_url,
        api_key=endpoint.key or "none",
        max_retries=0,
        timeout=_TIMEOUT,
        http_client=http,
    )
    sdk.own_headers = {"Content-Type": "application/json", "User-Agent": "agentloop", **headers}
    if endpoint.key_source == "OPENAI_API_KEY":
        billing = {"OpenAI-Organization": sdk.organization, "OpenAI-Project": sdk.project}
        sdk.own_headers |= {name: value for name, value in billing.items() if value}
    return sdk


def options(sdk: openai.AsyncOpenAI, keep_alive: bool = True) -> openai.RequestOptions:
    headers: dict[str, Any] = {} if keep_alive else {"Connection": "close"}
    if not isinstance(sdk, _Sdk):
        return {"headers": headers, "max_retries": 0, "timeout": _TIMEOUT}
    if sdk.api_key == "none" and "authorization" not in map(str.lower, sdk.own_headers):
        headers["Authorization"] = openai.Omit()
    return {"headers": headers}


async def post(
    sdk: openai.AsyncOpenAI, path: str, body: bytes, keep_alive: bool
) -> httpx2.Response:
    try:
        return await sdk.post(
            path,
            cast_to=httpx2.Response,
            content=body,
            stream=True,
            options=options(sdk, keep_alive),
        )
    except openai.APIStatusError as error:  # from a user's own client
        response = error.response
        raise Refused(
            error.status_code, response.content[:_LARGEST_ERROR], response.headers
        ) from None


async def get(sdk: openai.AsyncOpenAI, url: str, limit: int) -> Any:
    response: Any = await sdk.get(url, cast_to=httpx2.Response, stream=True, options=options(sdk))
    return parse(await read_at_most(response, limit))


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


def never_connected(error: BaseException | None) -> OSError | None:
    """The reason, if a network error came before anything was sent."""
    while error:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return OSError(str(error.certificate_error))
        if isinstance(error, aiohttp.ClientConnectorError):
            return error.os_error
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            return OSError("timed out")
        if isinstance(error, httpx2.ConnectError) and not error.__cause__:
            return OSError(str(error))
        if isinstance(error, ConnectionRefusedError):
            return error
        error = error.__cause__
    return None
