"""The transport for `Model(client=...)`: bytes through the `post` of a user's own `AsyncOpenAI`."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

import aiohttp
import httpx2
import openai

from .transport import CONNECT_SECONDS, LARGEST_ERROR, Refused, Response, Unreachable


class SdkHttp:
    errors: tuple[type[Exception], ...] = (
        openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError,
    )  # fmt: skip

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._client = client

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response:
        options = _options({} if keep_alive else {"Connection": "close"})
        return await _answer(
            self._client.post(
                path, cast_to=httpx2.Response, content=body, stream=True, options=options
            )
        )

    async def get(self, url: str) -> Response:
        return await _answer(
            self._client.get(url, cast_to=httpx2.Response, stream=True, options=_options({}))
        )


def _options(headers: dict[str, str]) -> openai.RequestOptions:
    timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
    return {"headers": headers, "max_retries": 0, "timeout": timeout}


async def _answer(request: Awaitable[Any]) -> Response:
    try:
        answer: Response = await request
    except openai.APIStatusError as error:
        response = error.response
        raise Refused(
            error.status_code, response.content[:LARGEST_ERROR], response.headers
        ) from None
    except openai.APIConnectionError as error:
        if _never_connected(error.__cause__):
            raise Unreachable(str(error.__cause__) or "timed out") from error
        raise
    return answer


def _never_connected(error: BaseException | None) -> bool:
    # The SDK's aiohttp adapter calls any lost connection a ConnectTimeout, so look beneath it.
    if error and isinstance(beneath := error.__cause__, aiohttp.ClientError):
        return isinstance(beneath, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
