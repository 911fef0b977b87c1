"""Research with parallel readers: python research_agent.py QUESTION [PRIVATE_HOST ...]"""

import os
import sys

from agentloop import Agent, Budget
from agentloop.toolkits import Web, check_citations

model = os.environ.get("AGENTLOOP_MODEL", "local")
web = Web(allow_private=sys.argv[2:])
reader = Agent(model, name="reader", instructions="Give each fact with its URL.", tools=[web])
lead = Agent(
    model,
    instructions="Research the parts of the question in parallel. Cite sources as [title](URL).",
    tools=[reader.as_tool("research", "Research one part of the question on the web.")],
    budget=Budget(total_tokens=300_000, on_limit="return"),
)
report, invented = check_citations(lead.run_sync(sys.argv[1]).output, web.fetched)
print(report)
print(f"Citations removed: {len(invented)}", file=sys.stderr)
