"""Stream a run's events to a client: python web_service.py PORT

curl -N http://127.0.0.1:PORT/ask --json '{"prompt": "What is the weather in Paris?"}'
"""

import os
import sys
from contextlib import suppress

from aiohttp import web
from weather_tools import get_weather

from agentloop import Agent, AgentError, Budget

agent = Agent(
    os.environ.get("AGENTLOOP_MODEL", "local"),
    tools=[get_weather],
    budget=Budget(total_tokens=20_000, seconds=300),
)


async def ask(request: web.Request) -> web.StreamResponse:
    if request.content_type != "application/json":  # which another site's page cannot send
        raise web.HTTPUnsupportedMediaType
    try:
        prompt = (await request.json())["prompt"]
    except (ValueError, KeyError, TypeError):
        prompt = None
    if not isinstance(prompt, str) or not prompt.strip():
        raise web.HTTPBadRequest(text='Send {"prompt": "..."}')
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    # A client that goes away leaves the block, which hangs up on the model.
    with suppress(ConnectionError):
        try:
            async with agent.stream(prompt) as run:
                async for event in run:
                    await response.write(f"data: {event.to_json()}\n\n".encode())
        except AgentError as error:
            await response.write(f"event: error\ndata: {type(error).__name__}\n\n".encode())
    return response


app = web.Application()
app.router.add_post("/ask", ask)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
