"""How CPU and memory grow at ten times the usual size, and what tracing and the journal cost."""

import asyncio
import gc
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from .bench.drivers._harness import TOOLS

BENCH = Path(__file__).with_name("bench")
# name: (turns, runs, delay, chunks), at the usual size and at ten times it
SIZES = {
    "steps": ((200, 1, 0, 0), (2000, 1, 0, 0)),
    "chunks": ((0, 1, 0, 20_000), (0, 1, 0, 200_000)),
    "runs at once": ((3, 500, 0.1, 0), (3, 5000, 0.1, 0)),
}


async def measure(url: str, size: list[float], extra: str, folder: str) -> dict[str, float]:
    import agentloop
    from agentloop import Agent, Budget, Model, SQLiteJournal

    if extra.startswith("tracing"):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        trace.set_tracer_provider(TracerProvider())
        agentloop.instrument("all" if extra.endswith("text") else "none")
    journal = SQLiteJournal(f"{folder}/runs.db") if extra == "journal" else None
    budget = Budget(steps=None, ceiling=10**6, reasoning_tokens=None)
    agent = Agent(Model("mock", base_url=url), tools=TOOLS, budget=budget, journal=journal)

    async def one(turns: float, delay: float, chunks: float) -> int:
        async with agent.stream(f"BENCH turns={turns} delay={delay} chunks={chunks} gap=0") as run:
            async for _ in run:
                pass
        assert len(run.result.steps) == turns + 1 and not run.result.recoveries
        return run.result.usage.input_tokens * 4  # the mock bills four bytes to a token

    await one(5, 0, 0)
    turns, runs, delay, chunks = size
    marks: list[float] = []  # the collector's starts and stops, in turn
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    memory, cpu, wall = _peak_megabytes(), time.process_time(), time.perf_counter()
    sent = sum(await asyncio.gather(*(one(turns, delay, chunks) for _ in range(int(runs)))))
    figures = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
    figures |= {"memory": _peak_megabytes() - memory, "wire": (sent + chunks * 180) / 1e6}
    figures["own"] = figures["cpu"] - (sum(marks[1::2]) - sum(marks[::2]))
    if journal:
        import sqlite3

        pages = sqlite3.connect(journal.path).execute(
            "SELECT * FROM pragma_page_count, pragma_page_size"
        )
        count, page_size = pages.fetchone()
        figures["disk"] = count * page_size
    return figures


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (
        20 if sys.platform == "darwin" else 10
    )


def sample(url: str, size: tuple[float, ...], extra: str = "", repeat: int = 3) -> dict[str, float]:
    command = [sys.executable, "-m", "tools.growth", url, json.dumps(size), extra]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeat)]
    return {key: median(run[key] for run in runs) for key in runs[0]}


def main() -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (12_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with subprocess.Popen([sys.executable, BENCH / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            print(
                "| Ten times the | Wire, MB | CPU, s | Without the garbage collector | Added memory, MB |\n|---|---|---|---|---|"
            )
            for name, sizes in SIZES.items():
                small, large = (sample(url, size) for size in sizes)
                cells = (
                    f"{small[key]:,.2f} → {large[key]:,.2f} ({large[key] / max(small[key], 0.01):.0f}x)"
                    for key in ("wire", "cpu", "own", "memory")
                )
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
            print("\n| Per step of 200 | CPU, ms | Wall, ms | Disk, bytes |\n|---|---|---|---|")
            for extra in ("plain", "tracing", "tracing with text", "journal"):
                got = {k: v / 200 for k, v in sample(url, SIZES["steps"][0], extra, 5).items()}
                print(
                    f"| {extra} | {got['cpu'] * 1e3:.2f} | {got['wall'] * 1e3:.2f} | {got.get('disk', 0):,.0f} |"
                )
        finally:
            server.kill()


if __name__ == "__main__":
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            print(
                json.dumps(
                    asyncio.run(measure(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], scratch))
                )
            )
    else:
        main()
