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
    """A model that looks one thing up and then answers. It thinks for `thought` tokens each time."""

    def __init__(self, limiter: Limiter | None = None, retry_after: bool = False, thought: int = 0):
        self.limiter, self.retry_after, self.thought = limiter, retry_after, thought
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
        if can_call and not any(turn["role"] == "tool" for turn in body["messages"]):
            message = {"tool_calls": [{"id": "c", "function": {"name": "look", "arguments": "{}"}}]}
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


async def look() -> str:
    """Look it up."""
    return "Found."


async def run_all(server: Server, runs: int, budget: Budget | None = None) -> Counter[str]:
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


async def pooled(thought: int) -> bool:
    server, pool = Server(thought=thought), Pool(1_000_000)
    outcomes = await run_all(server, 1000, Budget(pool=pool, on_limit="return"))
    print(
        f"1,000 runs on a pool of 1,000,000, thoughts of {thought}: {dict(outcomes)}; {server.billed:,} billed"
    )
    return not outcomes["no answer"] and server.billed <= 1_000_000


async def main() -> bool:
    print(
        "| Limit of 50 a second | Retry-After | Finished | Seconds | Refusals |\n|---|---|---|---|---|"
    )
    kinds = ("fixed window", "sliding window", "token bucket of 5")
    batches = [limited(kind, told) for kind in kinds for told in (False, True)]
    passed = await asyncio.gather(*batches, restarted()) if "pools" not in sys.argv else []
    return all([*passed, *[await pooled(thought) for thought in (0, 100, 300, 900)]])


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
