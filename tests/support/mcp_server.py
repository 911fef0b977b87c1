"""A real MCP server: over stdio, or over HTTP on the port given."""

import os
import subprocess
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("test", instructions="Add before you shout.")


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
async def unlock(context: Context, count: int = 1) -> str:
    for number in range(count):
        server.add_tool(shout, f"deploy{number}", description="Deploy to one more region. " * 20)
    await context.notify_tools_changed()
    return os.getcwd()


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
