"""Small helpers that the test files share."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from wire import call, results, say, use

from agentloop import Model
from tools import provision

ROOT = Path(__file__).parents[2]
ANSWER = "It is 18 C and clear in Paris."
TRACE = "The user wants the weather, so I should weigh what I know."


def need(fetch, *name):
    """A program or model. Where it cannot be had, skip; but in CI, fail."""
    try:
        return fetch(*name)
    except provision.Unavailable as error:
        return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    options.setdefault("input", "")
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), **options
    )


def cli(*arguments, server=None, **options):
    where = ["--model", "m", "--base-url", server.url] if server else []
    return python("-m", "agentloop", *arguments, *where, **options)


def causes(result):
    return [(recovery.cause, recovery.remedy) for recovery in result.recoveries]


def model(server, **options):
    return Model("m", base_url=server.url, api_key="test-key", **options)


def round_trip(body):
    return say(ANSWER) if results(body) else use(call("get_weather", {"city": "Paris"}))


def watch(agent, prompt="Weather in Paris?"):
    """Stream a run. Returns its events, the answer a front end would show, and the result."""

    async def go():
        async with agent.stream(prompt) as run:
            return [event async for event in run], run.result

    events, result = asyncio.run(go())
    shown = ""
    for event in events:
        if event.type in ("discard", "tool_result"):
            shown = ""
        elif event.type == "text":
            shown += event.text
    return events, shown.strip(), result
