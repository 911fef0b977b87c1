"""A server that limits its rate, or goes away for a while."""

import asyncio
import threading
import time
from collections import deque
from itertools import count

import pytest
from kit import ANSWER, causes, model
from tenacity import wait_fixed
from wire import refuse, say

from agentloop import Agent, ModelError

QUICK = wait_fixed(0.01)


def limited(per_window, window, headers=None):
    passed, lock = deque(), threading.Lock()

    def script(body):
        with lock:
            now = time.monotonic()
            while passed and passed[0] < now - window:
                passed.popleft()
            if len(passed) >= per_window:
                return refuse(429, "Slow down", headers)
            passed.append(now)
        return say(ANSWER)

    return script


@pytest.mark.parametrize("headers", [None, {"Retry-After": "0.1"}])
def test_a_rate_limit_slows_a_batch_and_kills_no_run(serve, headers):
    server = serve(limited(5, 0.1, headers))
    server.max_requests = 5000
    agent = Agent(model(server))

    async def batch():
        return await asyncio.gather(*(agent.run("?") for _ in range(100)))

    results = asyncio.run(batch())
    assert [result.output for result in results] == [ANSWER] * 100
    assert any(result.recoveries for result in results)


@pytest.mark.parametrize("status", [429, 502, 503])
def test_a_server_that_has_answered_is_waited_for_past_the_usual_retries(serve, status):
    numbers = count()
    server = serve(lambda _: refuse(status, "Wait") if 0 < next(numbers) < 12 else say(ANSWER))
    agent = Agent(model(server, backoff=QUICK))
    agent.run_sync("?")
    assert causes(agent.run_sync("?")) == [("transport", "retry")] * 11


def test_a_server_that_has_never_answered_is_not(serve):
    server = serve([refuse(429, "Slow down")])
    with pytest.raises(ModelError, match="Slow down"):
        Agent(model(server, backoff=QUICK)).run_sync("?")
    assert len(server.requests) == 5


def test_retries_that_are_given_are_the_limit(serve):
    server = serve([say(ANSWER), refuse(503, "Loading")])
    agent = Agent(model(server, backoff=QUICK, retries=1))
    agent.run_sync("?")
    with pytest.raises(ModelError, match="Loading"):
        agent.run_sync("?")
    assert len(server.requests) == 3
