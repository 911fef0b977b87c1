"""How CPU and memory grow at ten times the usual size, and what tracing and the journal cost."""

import asyncio
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .bench.drivers._harness import TOOLS

SCRIPT = "BENCH turns={0.turns} delay={0.delay} chunks={0.chunks} gap=0"
REPEAT = 5
CHUNK_BYTES = 180


class Case(NamedTuple):
    turns: int = 0
    chunks: int = 0
    runs: int = 1
    delay: float = 0
    setting: str = "plain"


# name: the usual size, and the field that is multiplied by ten
GROWTH = {
    "steps": (Case(turns=200), "turns"),
    "chunks": (Case(chunks=20_000), "chunks"),
    "runs at once": (Case(turns=3, runs=500, delay=0.1), "runs"),
    "runs at once, slow server": (Case(turns=3, runs=500, delay=8), "runs"),
    "the same, by a hand loop on aiohttp": (Case(3, 0, 500, 8, "hand loop"), "runs"),
}
SETTINGS = ("plain", "tracing", "tracing with text", "journal")


def agent_run(url: str, setting: str, file: Path) -> Callable[[Case], Awaitable[int]]:
    """A function that plays one run, and returns the bytes that it sent."""
    import agentloop
    from agentloop import Agent, Budget, Model, SQLiteJournal

    if setting.startswith("tracing"):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        agentloop.instrument("all" if setting.endswith("text") else "none")
    journal = SQLiteJournal(file) if setting == "journal" else None
    budget = Budget(steps=None, ceiling=10**6, reasoning_tokens=None)
    agent = Agent(Model("mock", base_url=url), tools=TOOLS, budget=budget, journal=journal)

    async def run(case: Case) -> int:
        async with agent.stream(SCRIPT.format(case)) as stream:
            async for _ in stream:
                pass
        result = stream.result
        assert len(result.steps) == case.turns + 1 and not result.recoveries
        assert len(result.reasoning.split()) == case.chunks // 2
        return result.usage.input_tokens * 4  # the mock bills four bytes to a token

    return run


def hand_run(url: str) -> Callable[[Case], Awaitable[int]]:
    from agentloop.util.aio import loop_scope

    from .bench.drivers.aiohttp import Driver

    driver = Driver(url)
    loop_scope().cleanup.push_async_callback(driver.close)

    async def run(case: Case) -> int:
        assert await driver.run(SCRIPT.format(case))
        return 0

    return run


async def measure(url: str, case: Case, file: Path) -> dict[str, float]:
    run = hand_run(url) if case.setting == "hand loop" else agent_run(url, case.setting, file)
    await run(Case(turns=5))  # imports and first-use caches are not measured
    before = _used()
    sent = await asyncio.gather(*(run(case) for _ in range(case.runs)))
    figures = {name: value - before[name] for name, value in _used().items()}
    figures["sockets"] += 1  # the pool keeps them all, and had one already
    figures["wire"] = (sum(sent) + case.chunks * CHUNK_BYTES) / 1e6
    if case.setting == "journal":
        with closing(sqlite3.connect(file)) as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            (figures["disk"],) = db.execute(query).fetchone()
    return figures


def _used() -> dict[str, float]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "cpu": time.process_time(),
        "wall": time.perf_counter(),
        "memory": peak / 2 ** (20 if sys.platform == "darwin" else 10),
        "sockets": len(os.listdir("/dev/fd")),
    }


def medians(url: str, cases: list[Case]) -> list[dict[str, float]]:
    """Each sample is a fresh process. The cases take turns, so that drift hits all alike."""
    samples: dict[Case, list[dict[str, float]]] = {case: [] for case in cases}
    for case in cases * REPEAT:
        command = [sys.executable, "-m", "tools.growth", url, json.dumps(case)]
        samples[case].append(json.loads(subprocess.check_output(command)))
    return [{key: median(s[key] for s in each) for key in each[0]} for each in samples.values()]


def report(url: str) -> None:
    print(
        "| Ten times the | Wire, MB | CPU, s | Added memory, MB | Sockets |\n|---|---|---|---|---|"
    )
    for name, (case, field) in GROWTH.items():
        small, large = medians(url, [case, case._replace(**{field: 10 * getattr(case, field)})])
        cells = [
            f"{small[key]:,.{digits}f} → {large[key]:,.{digits}f} ({large[key] / small[key]:.1f}x)"
            if small[key]
            else ""
            for key, digits in (("wire", 1), ("cpu", 2), ("memory", 1))
        ]
        sockets = f"{small['sockets']:,} → {large['sockets']:,}"
        print(f"| {name} | {' | '.join(cells)} | {sockets} |", flush=True)

    print("\n| Per step of 200 | CPU, ms | Wall, ms | Disk, bytes |\n|---|---|---|---|")
    cases = [Case(turns=200, setting=setting) for setting in SETTINGS]
    for setting, got in zip(SETTINGS, medians(url, cases), strict=True):
        cpu, wall, disk = (got.get(key, 0) / 200 for key in ("cpu", "wall", "disk"))
        print(f"| {setting} | {cpu * 1e3:.2f} | {wall * 1e3:.2f} | {disk:,.0f} |")


def main() -> None:
    if sys.argv[1:]:
        url, case = sys.argv[1], Case(*json.loads(sys.argv[2]))
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(asyncio.run(measure(url, case, Path(scratch, "runs.db")))))
        return
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (12_000, hard_limit))
    command = [sys.executable, Path(__file__).with_name("bench") / "server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            report(f"http://127.0.0.1:{int(server.stdout.readline())}/v1")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
