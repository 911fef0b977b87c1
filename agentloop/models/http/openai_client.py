"""The OpenAI SDK's path: for OpenAI's models, bare names, and a user's own `AsyncOpenAI`.

The SDK addresses and signs each request, with its own settings. Retries stay with the loop, and the
reply comes back as bytes, so that one reader holds both paths to the same limits.
"""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
import openai

from ...errors import ConfigError
from ...util.aio import loop_scope
from ..endpoint import Endpoint, openai_custom_headers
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

_asking: ContextVar[openai.AsyncOpenAI | None] = ContextVar("asking", default=None)


class OpenAIClient:
    def __init__(
        self,
        client: openai.AsyncOpenAI,
        headers: Mapping[str, Any],
        model: str,
        is_users: bool = True,
    ) -> None:
        self._client, self._headers, self._is_users = client, dict(headers), is_users
        # The SDK finds Azure's deployment in a body that is a dict, and ours is bytes.
        is_azure = isinstance(client, openai.AsyncAzureOpenAI) and "/deployments" not in str(
            client.base_url
        )
        self._deployment = f"deployments/{quote(model, safe='')}/" if is_azure else ""
        self.errors: tuple[type[Exception], ...] = (
            openai.APIConnectionError, httpx2.HTTPError, OSError,
        )  # fmt: skip
        if is_users:
            import aiohttp  # the SDK's adapter for it lets some of its errors through

            self.errors += (aiohttp.ClientError,)
        hooks = client._client.event_hooks["response"]
        if _refuse_with_bounded_body not in hooks:
            hooks.append(_refuse_with_bounded_body)

    @classmethod
    def to(cls, endpoint: Endpoint, headers: Mapping[str, str]) -> OpenAIClient:
        is_loopback = urlsplit(endpoint.base_url).hostname in LOOPBACK
        http = loop_scope().get(_without_proxies if is_loopback else _with_proxies)
        key = endpoint.key or "none"  # given none, it would take the one in the environment
        client = openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=key, http_client=http)
        own: dict[str, Any] = {}
        if not endpoint.takes_openai_settings:
            client.organization = client.project = client.admin_api_key = None
            own = dict.fromkeys(openai_custom_headers(), openai.omit)
        if not (endpoint.key and endpoint.takes_openai_settings):
            own["authorization"] = f"Bearer {endpoint.key}" if endpoint.key else openai.omit
        return cls(client, {**own, **headers}, endpoint.name, is_users=False)

    def room(self) -> AbstractAsyncContextManager[Any]:
        return nullcontext() if self._is_users else free_socket()  # a user's has its own limits

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response:
        path = self._deployment + path if path == "chat/completions" else path
        options = _options(self._headers | ({} if keep_alive else {"connection": "close"}))
        return await self._answer(
            self._client.post(
                path, cast_to=httpx2.Response, content=body, stream=True, options=options
            )
        )

    async def get(self, url: str) -> Response:
        options = _options(self._headers)
        return await self._answer(
            self._client.get(url, cast_to=httpx2.Response, stream=True, options=options)
        )

    async def _answer(self, request: Awaitable[Any]) -> Response:
        token = _asking.set(self._client)
        try:
            answer: Response = await request
        except openai.APIStatusError as error:
            said = error.response
            raise Refused(error.status_code, said.content[:LARGEST_ERROR], said.headers) from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, Refused):
                raise error.__cause__ from None
            if _never_connected(error.__cause__):
                raise Unreachable(str(error.__cause__) or "timed out") from error
            raise
        except openai.OpenAIError as error:  # such as a function that could not fetch the key
            raise Unreachable(f"the client failed before sending ({error})") from error
        finally:
            _asking.reset(token)
        return answer


async def _refuse_with_bounded_body(response: httpx2.Response) -> None:
    """The SDK would read an error's body whole. Requests that are not ours are left alone."""
    if not (client := _asking.get()) or response.status_code < 300:
        return
    if response.status_code == 401 and client.workload_identity:
        return  # the SDK fetches a new token
    said = await read_at_most(response, LARGEST_ERROR)
    raise Refused(response.status_code, said, response.headers)


def _options(headers: dict[str, Any]) -> openai.RequestOptions:
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    return {"headers": headers, "max_retries": 0, "timeout": timeout, "follow_redirects": False}


def _with_proxies() -> httpx2.AsyncClient:
    try:
        return _pooled_client(trust_env=True)
    except (ImportError, ValueError, httpx2.InvalidURL):  # their text may hold its password
        raise ConfigError("A proxy variable is set, and the OpenAI SDK cannot use it.") from None


def _without_proxies() -> httpx2.AsyncClient:
    return _pooled_client(trust_env=False)


def _pooled_client(trust_env: bool) -> httpx2.AsyncClient:
    """All the models of one event loop share it, so it keeps no cookie."""
    client = openai.DefaultAsyncHttpxClient(
        trust_env=trust_env,
        verify=trusted_certificates(),
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
    )
    loop_scope().cleanup.push_async_callback(client.aclose)
    return client


def _never_connected(error: BaseException | None) -> bool:
    # The SDK's aiohttp adapter calls any lost connection a ConnectTimeout, so look beneath it.
    beneath = error and error.__cause__
    if type(beneath).__module__.startswith("aiohttp"):
        import aiohttp

        return isinstance(beneath, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
