"""Carry bytes through the OpenAI SDK. Imported on first use, because the SDK is slow to load."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import aiohttp
import httpx2
import openai

from ..per_loop import loop_scope
from .endpoint import Endpoint
from .frames import parse
from .pooled_http import CONNECT_SECONDS, LARGEST_ERROR, PooledHttp, Refused, read_at_most

__all__ = ["NETWORK_ERRORS", "Refused", "connect", "get", "never_connected", "post"]

_TIMEOUT = httpx2.Timeout(None, connect=CONNECT_SECONDS)  # silences are timed by the attempt
NETWORK_ERRORS = (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError)


class _Sdk(openai.AsyncOpenAI):
    """Sends only the headers that it was given, so OPENAI_* variables reach no one else."""

    own_headers: dict[str, Any]
    own_url: str

    @property
    def default_headers(self) -> dict[str, Any]:
        return self.own_headers


def connect(endpoint: Endpoint, headers: Mapping[str, str]) -> openai.AsyncOpenAI:
    """A client on this event loop's connection pool."""
    scope = loop_scope()
    if (http := scope.values.get(PooledHttp)) is None:
        http = scope.values[PooledHttp] = PooledHttp()
        scope.cleanup.push_async_callback(http.aclose)
    sdk = _Sdk(
        base_url=endpoint.base_url,
        api_key=endpoint.key or "none",
        max_retries=0,
        timeout=_TIMEOUT,
        http_client=http,
    )
    sdk.own_url = endpoint.base_url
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
    if isinstance(sdk, _Sdk):
        path = f"{sdk.own_url}/{path}"  # which spares the SDK from joining the two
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
            error.status_code, response.content[:LARGEST_ERROR], response.headers
        ) from None


async def get(sdk: openai.AsyncOpenAI, url: str, limit: int) -> Any:
    response: Any = await sdk.get(url, cast_to=httpx2.Response, stream=True, options=options(sdk))
    return parse(await read_at_most(response, limit))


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
