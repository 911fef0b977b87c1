"""The transport for `Model(client=...)`: bytes through the `post` of a user's own `AsyncOpenAI`."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import nullcontext
from typing import Any

import aiohttp
import httpx2
import openai

from .base import CONNECT_SECONDS, LARGEST_ERROR, Refused, Response, Unreachable


class OpenAIClient:
    errors: tuple[type[Exception], ...] = (
        openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError, OSError,
    )  # fmt: skip

    def __init__(self, client: openai.AsyncOpenAI, headers: dict[str, str]) -> None:
        self._client, self._headers = client, headers

    def room(self) -> nullcontext[None]:
        return nullcontext()  # it has a pool of its own

    async def post(self, path: str, body: bytes, keep_alive: bool) -> Response:
        options = _options(self._headers | ({} if keep_alive else {"connection": "close"}))
        return await _answer(
            self._client.post(
                path, cast_to=httpx2.Response, content=body, stream=True, options=options
            )
        )

    async def get(self, url: str) -> Response:
        options = _options(self._headers)
        return await _answer(
            self._client.get(url, cast_to=httpx2.Response, stream=True, options=options)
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
    except openai.OpenAIError as error:  # such as a function that could not fetch the key
        raise Unreachable(f"the client failed before sending ({error})") from error
    return answer


def _never_connected(error: BaseException | None) -> bool:
    # The SDK's aiohttp adapter calls any lost connection a ConnectTimeout, so look beneath it.
    if error and isinstance(beneath := error.__cause__, aiohttp.ClientError):
        return isinstance(beneath, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
