"""What `agentloop research` gives a question that names a page, held to the loopback site."""

from agentloop.toolkits import Research, Web

tools = [Research(Web(only=["127.0.0.1"], allow_private=["127.0.0.1"], search=False))]
