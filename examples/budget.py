"""Starve a reply of tokens, and see how the run is rescued and what that cost."""

import os

from weather_tools import get_weather

from agentloop import Agent, Budget

agent = Agent(
    os.environ.get("AGENTLOOP_MODEL", "local"),
    tools=[get_weather],
    budget=Budget(max_tokens=8, total_tokens=20_000, on_limit="return"),
)
result = agent.run_sync("What is the weather in Paris?")
for recovery in result.recoveries:
    print(f"{recovery.cause} -> {recovery.remedy}: {recovery.wasted_tokens} tokens wasted")
print(result.status, result.output)
