"""What one turn of a stored conversation costs after 100 turns, and after 1,000.

The model is a mock in another process, with a window of 16,000 tokens. A turn is about 2 KB.
"""

import asyncio
import json
import sqlite3
import tempfile
import time
from contextlib import closing
from multiprocessing import Process, Value
from pathlib import Path

from aiohttp import web

from agentloop import Agent, Model, SQLiteJournal

from .servers import free_port

WORDS = "Some more words about the order. " * 30
SAMPLE = 50  # turns, which is enough to hold several summaries


def serve(port: int, requests, received) -> None:
    async def reply(request: web.Request) -> web.Response:
        requests.value += 1
        received.value += len(await request.read())
        frame = {"choices": [{"delta": {"content": WORDS}, "finish_reason": "stop"}]}
        return web.Response(text=f"data: {json.dumps(frame)}\n\n", content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    web.run_app(app, host="127.0.0.1", port=port, print=None)


def stored_bytes(journal: SQLiteJournal) -> int:
    with closing(sqlite3.connect(journal.path)) as db:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return db.execute(size).fetchone()[0]


async def measure(port: int, journal: SQLiteJournal, requests, received) -> None:
    model = Model("mock", base_url=f"http://127.0.0.1:{port}/v1", context_window=16_000)
    chat = Agent(model, journal=journal).conversation("one")
    print("| Turns | Requests | CPU, ms | Bytes sent | Bytes stored |\n|---|---|---|---|---|")
    for turn in range(1, 1001):
        await chat.run(f"Question {turn}. {WORDS}")
        if turn + SAMPLE in (100, 1000) or turn in (100, 1000):
            now = requests.value, 1000 * time.process_time(), received.value, stored_bytes(journal)
        if turn + SAMPLE in (100, 1000):
            before = now
        elif turn in (100, 1000):
            asked, cpu, sent, stored = (
                (new - old) / SAMPLE for new, old in zip(now, before, strict=True)
            )
            which = f"{turn - SAMPLE + 1} to {turn:,}"
            print(f"| {which} | {asked:.2f} | {cpu:.1f} | {sent:,.0f} | {stored:,.0f} |")


def main() -> None:
    port, counters = int(free_port()), (Value("q"), Value("q"))
    server = Process(target=serve, args=(port, *counters), daemon=True)
    server.start()
    time.sleep(1)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(port, SQLiteJournal(Path(folder, "runs.db")), *counters))


if __name__ == "__main__":
    main()
