"""Many runs at once, under one limit for them all."""

import asyncio
import os

from weather_tools import get_weather

from agentloop import Agent, AgentError, Budget, Model, Pool

pool = Pool(total_tokens=60_000)
agent = Agent(
    Model(os.environ.get("AGENTLOOP_MODEL", "local"), max_concurrency=4),
    tools=[get_weather],
    budget=Budget(pool=pool, on_limit="return"),
)


async def ask(city: str) -> None:
    try:
        result = await agent.run(f"What is the weather in {city}?")
        print(f"{city} ({result.status}): {result.output}")
    except AgentError as error:
        print(f"{city} failed: {error}")


async def main() -> None:
    await asyncio.gather(*map(ask, ["Paris", "Lima", "Oslo", "Accra", "Hanoi", "Perth"]))
    print(f"{pool.spent_tokens:,} of {pool.total_tokens:,} tokens spent")


asyncio.run(main())
