"""Trace one run of the weather agent, and print its reasoning: BASE_URL [SDK RECEIVER]"""

import sys

import agentloop
from agentloop import Agent, Model


def get_weather(city: str) -> dict[str, object]:
    """Get the current weather in a city."""
    return {"tempC": 14, "sky": "rain"}


base_url, sdk, receiver = (*sys.argv[1:], "", "")[:3]
if sdk == "logfire":
    import logfire

    options = logfire.AdvancedOptions(base_url=receiver)
    logfire.configure(token="none", console=False, advanced=options)
elif sdk == "langfuse":
    from langfuse import Langfuse

    Langfuse(public_key="pk-none", secret_key="sk-none", base_url=receiver)
agentloop.instrument()
model = Model("smollm3", base_url=base_url, temperature=0)
agent = Agent(model, name="weather", tools=[get_weather], reasoning_effort="minimal")
print(agent.run_sync("Do I need an umbrella in Paris?").reasoning)
