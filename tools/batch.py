"""Batches against a loopback server that limits their rate or restarts, and a batch on one pool.

python -m tools.batch

Exits 1 if a run gets no answer, or a limited batch takes over 1.5 times the least possible time.
"""

import asyncio
import json
import math
import socket
import sys
import time
from collections import Counter, deque

from aiohttp import web

from agentloop import Agent, AgentError, Budget, Model, Pool

RUNS, RATE, LATENCY = 500, 50, 0.1
SLOWEST = 1.5
# What each run on a pool would like: calls, tokens of thought for each, and words in each result.
DEMANDS = ((1, 0, 2), (1, 100, 2), (1, 900, 2), (1, 0, 2000), (3, 100, 100), (99, 0, 400))


class Limiter:
    """Gives the seconds until a request could pass, or 0 if it may."""

    def __init__(self, kind: str) -> None:
        self.kind, self.passed, self.level = kind, deque[float](), 0.0
        self.last = time.monotonic()

    def wait(self) -> float:
        now = time.monotonic()
        if self.kind == "token bucket of 5":
            self.level, self.last = max(self.level - (now - self.last) * RATE, 0), now
            if self.level > 4:
                return (self.level - 4) / RATE
            self.level += 1
            return 0
        start = math.floor(now) if self.kind == "fixed window" else now - 1
        while self.passed and self.passed[0] < start:
            self.passed.popleft()
        if len(self.passed) < RATE:
            self.passed.append(now)
            return 0
        return (start if self.kind == "fixed window" else self.passed[0]) + 1 - now


class Server:
    """A model that makes `steps` calls and then answers, with `thought` tokens before each."""

    def __init__(self, limiter=None, retry_after=False, thought=0, steps=1, result="Found."):
        self.limiter, self.retry_after = limiter, retry_after
        self.thought, self.steps, self.result = thought, steps, result
        self.refused = self.billed = 0
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.model = Model("m", base_url=f"http://127.0.0.1:{self.port}/v1")

    async def start(self) -> None:
        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", self.complete)])
        self.runner = web.AppRunner(app, shutdown_timeout=0.01)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", self.port, backlog=2048).start()

    async def complete(self, request: web.Request) -> web.Response:
        body = json.loads(raw := await request.read())
        if self.limiter and (wait := self.limiter.wait()):
            self.refused += 1
            headers = {"Retry-After": str(math.ceil(wait))} if self.retry_after else {}
            return web.json_response({"error": "Slow down"}, status=429, headers=headers)
        await asyncio.sleep(LATENCY)
        message, finish = {"content": "Done."}, "stop"
        can_call = body.get("tools") and body.get("tool_choice") != "none"
        done = sum(turn["role"] == "tool" for turn in body["messages"])
        if can_call and done < self.steps:
            function = {"name": "look", "arguments": json.dumps({"page": done})}
            message = {"tool_calls": [{"id": f"c{done}", "function": function}]}
        thought = 0 if body.get("reasoning_effort") == "none" else self.thought
        if thought + 8 > body["max_tokens"]:
            message, finish, thought = {}, "length", body["max_tokens"]
        message["reasoning_content"] = "".join(f"{n:03} " for n in range(thought))
        usage = {
            "prompt_tokens": len(raw) // 4,
            "completion_tokens": min(thought + 8, body["max_tokens"]),
        }
        self.billed += sum(usage.values())
        return web.json_response(
            {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
        )


async def run_all(server: Server, runs: int, budget: Budget | None = None) -> Counter[str]:
    async def look(page: int) -> str:
        """Look it up."""
        return server.result

    agent = Agent(server.model, tools=[look], budget=budget)

    async def one() -> str:
        try:
            return (await agent.run("Look it up, and say when that is done.")).status
        except AgentError:
            return "no answer"

    await server.start()
    try:
        return Counter(await asyncio.gather(*(one() for _ in range(runs))))
    finally:
        await server.runner.cleanup()


async def limited(kind: str, retry_after: bool) -> bool:
    server, began = Server(Limiter(kind), retry_after), time.monotonic()
    outcomes = await run_all(server, RUNS)
    seconds, least = time.monotonic() - began, 2 * RUNS / RATE
    told = "yes" if retry_after else "no"
    print(
        f"| {kind} | {told} | {outcomes['completed']} | {seconds:.1f} ({seconds / least:.2f}x) | {server.refused} |"
    )
    return outcomes["completed"] == RUNS and seconds <= SLOWEST * least


async def restarted() -> bool:
    async def restart() -> None:
        await asyncio.sleep(3)
        await server.runner.cleanup()
        await asyncio.sleep(60)
        await server.start()

    server = Server(Limiter("sliding window"))
    outcomes, _ = await asyncio.gather(run_all(server, RUNS), restart())
    print(f"A server that is away for 60 s, {RUNS} runs: {dict(outcomes)}")
    return outcomes["completed"] == RUNS


async def pooled(steps: int, thought: int, words: int) -> bool:
    server = Server(thought=thought, steps=steps, result="one two " * (words // 2))
    outcomes = await run_all(server, 1000, Budget(pool=Pool(1_000_000), on_limit="return"))
    counts = " | ".join(str(outcomes[each]) for each in ("completed", "wrapped_up", "no answer"))
    print(f"| {steps} | {thought} | {words} | {counts} | {server.billed:,} |")
    return not outcomes["no answer"] and server.billed <= 1_000_000


async def main() -> bool:
    print(
        "| Limit of 50 a second | Retry-After | Finished | Seconds | Refusals |\n|---|---|---|---|---|"
    )
    kinds = ("fixed window", "sliding window", "token bucket of 5")
    batches = [limited(kind, told) for kind in kinds for told in (False, True)]
    passed = await asyncio.gather(*batches, restarted())
    print("| Calls | Thought | Result | Completed | Wrapped up | No answer | Billed |")
    return all([*passed, *[await pooled(*demand) for demand in DEMANDS]])


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
