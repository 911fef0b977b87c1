"""AsyncOpenAI.post with bytes in and bytes out: keeps the SDK's auth, retries and errors."""

import httpx2
from jiter import from_json
from openai import AsyncOpenAI
from pydantic_core import to_json

from ._bare import BareLoop
from ._harness import API_KEY, main


class Driver(BareLoop):
    def __init__(self, url, http_client=None):
        super().__init__(to_json, from_json)
        self.client = AsyncOpenAI(base_url=url, api_key=API_KEY, http_client=http_client)
        self.close = self.client.close

    def send(self, body, stream):
        return self.client.post(
            "/chat/completions", cast_to=httpx2.Response, content=body, stream=stream
        )

    async def post(self, body):
        return (await self.send(body, stream=False)).content

    async def chunks(self, body):
        response = await self.send(body, stream=True)
        try:
            async for data in response.aiter_bytes():
                yield data
        finally:
            await response.aclose()


if __name__ == "__main__":
    main(Driver)
