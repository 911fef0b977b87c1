"""A real MCP server: over stdio, or over HTTP on the port given."""

import os
import subprocess
import sys

from mcp.server import MCPServer

server = MCPServer("test")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def shout(text: str, ending: str = "!") -> str:
    return text + ending


@server.tool(name="process.about")
def about() -> str:
    child = subprocess.Popen(["sleep", "300"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return f"{os.getpid()} {child.pid} {os.environ.get('OPENAI_API_KEY')}"


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
