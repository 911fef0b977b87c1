"""Agents for the Temporal tests, and a worker process: fleet.py ADDRESS MODEL_URL FOLDER QUEUE"""

import asyncio
import base64
import random
import sys

from temporalio.client import Client

from agentloop import Agent, Budget, Model, RunContext, tool
from agentloop.temporal import create_worker


def agents(url, folder):
    async def act(context: RunContext, number: int) -> str:
        with open(f"{folder}/effects", "a") as effects:
            effects.write(f"{context.run_id} {number}\n")
        await asyncio.sleep(0.5)
        return "done"

    @tool(idempotent=True)
    async def read(number: int, size: int) -> str:
        return base64.b64encode(random.Random(number).randbytes(size * 3 // 4)).decode()

    model = Model("m", base_url=url)
    return [
        Agent(model, name="actor", tools=[act]),
        Agent(model, name="reader", tools=[read], budget=Budget(steps=250)),
    ]


async def work(address, url, folder, queue):
    await create_worker(await Client.connect(address), agents(url, folder), task_queue=queue).run()


if __name__ == "__main__":
    asyncio.run(work(*sys.argv[1:]))
