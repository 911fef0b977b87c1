"""Fix the failing tests in a folder: python coding_agent.py FOLDER TEST_COMMAND"""

import os
import sys

from agentloop import Agent, Budget
from agentloop.toolkits import Project

project = Project(sys.argv[1], check=sys.argv[2])
agent = Agent(
    os.environ.get("AGENTLOOP_MODEL", "local"),
    tools=[project],
    budget=Budget(total_tokens=200_000, on_limit="return"),
    # Commands ask only on a machine that has no sandbox.
    approver=lambda call: input(f"Run {call.arguments!r}? [y/N] ") == "y",
)
result = agent.run_sync("Make the tests pass.")
print(result.output)
print(project.report(result))
