"""Fix the failing tests in a folder: python coding_agent.py FOLDER"""

import os
import sys

from agentloop import Agent, Budget
from agentloop.toolkits import Files, Shell

folder = sys.argv[1]
agent = Agent(
    os.environ.get("AGENTLOOP_MODEL", "local"),
    instructions="Run the tests, fix the code and not the tests, then run them again.",
    tools=[Files(folder), Shell(folder)],
    budget=Budget(total_tokens=200_000),
    # Commands ask only on a machine that has no sandbox.
    approver=lambda call: input(f"Run {call.arguments!r}? [y/N] ") == "y",
)
print(agent.run_sync("Make the tests pass.").output)
