"""One agent on Temporal workers.

temporal server start-dev --ip 127.0.0.1
python temporal_fleet.py worker                   # as many as you like
python temporal_fleet.py "Refund order 7"
"""

import asyncio
import os
import sys

from temporalio.client import Client

from agentloop import Agent, tool
from agentloop.temporal import TemporalAgent, create_worker


@tool(requires_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} was refunded."


agent = Agent(os.environ.get("AGENTLOOP_MODEL", "local"), name="support", tools=[refund])


async def main(argument: str) -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    if argument == "worker":
        return await create_worker(client, [agent]).run()
    remote = TemporalAgent(agent, client)
    result = await remote.run(argument)
    while result.pending:  # the run waits on the server, for days if need be
        call = result.pending[0]
        verdict = "approve" if input(f"{call.name} {call.arguments}? [y/N] ") == "y" else "deny"
        result = await remote.resume(result.run_id, **{verdict: [call.id]})
    return print(result.output)


asyncio.run(main(sys.argv[1]))
