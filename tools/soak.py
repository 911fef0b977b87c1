"""Many runs against a loopback server that limits its rate, faults replies and leaves markup unparsed.

python -m tools.soak [RUNS]

Exits 1 on a wrong answer, a repeated side effect, an overspend, or a leaked task, socket or memory.
"""

import asyncio
import gc
import json
import os
import random
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter, deque

from aiohttp import web

from agentloop import Agent, AgentError, Budget, Model, Pool

FAULTS = ("cut", "drop", "stall", "429", "bad JSON")
RATE = 250  # requests a second
# A thought, a call and an answer, as a server with no parsers would pass them on.
MARKUP = (
    (
        "<think>\nLet me see.\n</think>\n\n",
        '<tool_call>\n{{"name": "act", "arguments": {{"job": {job}, "step": {step}}}}}\n</tool_call>',
        "{answer}",
    ),
    (
        "Let me see.</think>",
        "<tool_call>act<arg_key>job</arg_key><arg_value>{job}</arg_value>"
        "<arg_key>step</arg_key><arg_value>{step}</arg_value></tool_call>",
        "{answer}",
    ),
    (
        "<|channel|>analysis<|message|>Let me see.<|end|><|start|>assistant",
        '<|channel|>commentary to=functions.act<|message|>{{"job": {job}, "step": {step}}}<|call|>',
        "<|channel|>final<|message|>{answer}<|return|>",
    ),
    (
        "[THINK]Let me see.[/THINK]",
        '[TOOL_CALLS]act[ARGS]{{"job": {job}, "step": {step}}}',
        "{answer}",
    ),
    (
        "<|channel>thought\nLet me see.<channel|>",
        "<|tool_call>call:act{{job:{job},step:{step}}}<tool_call|>",
        "{answer}",
    ),
)
TOTAL_TOKENS, AT_ONCE, CALLS = 6000, 200, 2


def parsed(job: str, step: int | None) -> list[dict]:
    """The deltas of a call, or with no step, of the answer."""
    deltas = [{"reasoning_content": word} for word in ("Let ", "me ", "see.")]
    if step is None:
        return [*deltas, {"content": "Finished "}, {"content": job}]
    head = {"index": 0, "id": f"c{step}", "function": {"name": "act", "arguments": '{"job": '}}
    rest = {"index": 0, "function": {"arguments": f'{job}, "step": {step}}}'}}
    return [*deltas, {"tool_calls": [head]}, {"tool_calls": [rest]}]


def unparsed(job: str, step: int | None, pick: random.Random) -> list[dict]:
    thought, call, answer = pick.choice(MARKUP)
    form = answer if step is None else call
    text, size = (
        thought + form.format(job=job, step=step, answer=f"Finished {job}"),
        pick.randint(3, 12),
    )
    return [{"content": text[start : start + size]} for start in range(0, len(text), size)]


def serve() -> None:
    passed = deque([0.0], maxlen=RATE)
    pick, billed, faults = random.Random(0), Counter[str](), Counter[str]()

    async def complete(request: web.Request) -> web.StreamResponse:
        raw = await request.read()
        if len(passed) == RATE and time.monotonic() - passed[0] < 1:
            faults["over the rate"] += 1
            return web.json_response({"error": "slow down"}, status=429)
        passed.append(time.monotonic())
        body, fault = json.loads(raw), pick.choice(FAULTS) if pick.random() < 0.2 else "none"
        faults[fault] += 1
        if fault == "429":
            return web.json_response(
                {"error": "slow down"}, status=429, headers={"Retry-After": "0.05"}
            )
        job, done = (
            body["messages"][0]["content"],
            sum(m["role"] == "tool" for m in body["messages"]),
        )
        step = done if done < CALLS and body.get("tools") else None
        is_unparsed = pick.random() < 0.2
        faults["unparsed"] += is_unparsed
        deltas = unparsed(job, step, pick) if is_unparsed else parsed(job, step)
        if fault != "none":
            deltas = deltas[: pick.randint(1, len(deltas) - 1)]
        output = body["max_tokens"] if fault == "cut" else len(deltas)
        billed[job] += len(raw) // 4 + output
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        frames = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas]
        if fault == "bad JSON":
            frames.append('{"choices": [{"delta": {"cont')
        if fault not in ("drop", "stall"):
            usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": output}
            ending = {"delta": {}, "finish_reason": "length" if fault == "cut" else "stop"}
            frames += [json.dumps({"choices": [ending], "usage": usage}), "[DONE]"]
        await response.write("".join(f"data: {frame}\n\n" for frame in frames).encode())
        if fault == "stall":
            await asyncio.sleep(10)
        if fault == "drop" and request.transport:
            request.transport.close()
        return response

    async def report(_: web.Request) -> web.Response:
        return web.json_response({"billed": billed, "faults": faults})

    app, listener = web.Application(), socket.create_server(("127.0.0.1", 0), backlog=1024)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/report", report)])
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=1024, print=None, handler_cancellation=True)


async def soak(url: str, runs: int) -> tuple[Counter[str], list[int], int]:
    effects, outcomes, objects = bytearray(runs * CALLS), Counter[str](), []

    async def act(job: int, step: int) -> str:
        effects[job * CALLS + step] += 1
        return "ok"

    budget = Budget(
        max_tokens=200, ceiling=800, total_tokens=TOTAL_TOKENS, pool=Pool(runs * TOTAL_TOKENS)
    )
    agent = Agent(Model("m", base_url=url, timeout=2), tools=[act], budget=budget)

    async def work(jobs: range) -> None:
        for job in jobs:
            try:
                result = await agent.run(str(job))
                complete = all(effects[job * CALLS : (job + 1) * CALLS])
                outcomes[
                    "right" if result.output == f"Finished {job}" and complete else "WRONG"
                ] += 1
            except AgentError as error:
                gave_up = "Gave up after" in str(error)
                outcomes["five faults in a row" if gave_up else str(error)[:80]] += 1

    for half in (range(runs // 2), range(runs // 2, runs)):
        await asyncio.gather(*(work(half[start::AT_ONCE]) for start in range(AT_ONCE)))
        await asyncio.sleep(31)  # idle connections expire
        gc.collect()
        objects.append(sys.getallocatedblocks())
    outcomes["REPEATED EFFECTS"] = sum(times > 1 for times in effects)
    return outcomes, objects, len(asyncio.all_tasks()) - 1


def main(runs: int) -> None:
    with subprocess.Popen(
        [sys.executable, "-m", "tools.soak", "serve"], stdout=subprocess.PIPE
    ) as server:
        try:
            base = f"http://127.0.0.1:{int(server.stdout.readline())}"
            files, started = len(os.listdir("/dev/fd")), time.monotonic()
            outcomes, blocks, tasks = asyncio.run(soak(f"{base}/v1", runs))
            sockets = len(os.listdir("/dev/fd")) - files
            with urllib.request.urlopen(f"{base}/report") as response:
                seen = json.load(response)
        finally:
            server.kill()
    overspent = sum(tokens > TOTAL_TOKENS for tokens in seen["billed"].values())
    kept = (blocks[1] - blocks[0]) / (runs / 2)
    print(
        f"{runs:,} runs in {time.monotonic() - started:.0f} s; replies by fault: {seen['faults']}"
    )
    print(f"outcomes: {dict(outcomes)}; overspent: {overspent}")
    print(f"leaked tasks: {tasks}; sockets: {sockets}; memory blocks kept for each run: {kept:.2f}")
    sys.exit(
        any([outcomes["WRONG"], outcomes["REPEATED EFFECTS"], overspent, tasks, sockets, kept >= 1])
    )


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
