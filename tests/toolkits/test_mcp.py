"""Against a real MCP server."""

import asyncio
import subprocess
import sys

import pytest
from kit import ROOT, free_port, is_listening, until

from agentloop import Agent, AgentError
from agentloop.testing import ScriptedModel, call
from agentloop.toolkits import MCP

COMMAND = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]


def told(server, *steps):
    result = asyncio.run(Agent(ScriptedModel(*steps, "done"), tools=[server]).run("Go"))
    return [message.content for message in result.messages if message.role == "tool"]


def test_stdio_gets_no_key_and_ends_with_the_loop(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    total, invalid, about = told(
        MCP(command=COMMAND), [call("add", a=1, b=2), call("add", a="x"), call("process_about")]
    )
    *pids, key = about.split()
    assert (total, key) == ("3", "None") and invalid.startswith("Error")
    states = ["ps", "-o", "stat=", "-p", ",".join(pids)]
    until(lambda: not subprocess.run(states, capture_output=True).stdout.strip(b"ZNs+ \n"), 10)


def test_a_server_that_dies_fails_its_call_and_is_started_again():
    died, total = told(MCP(command=COMMAND, prefix="s_"), call("s_die"), call("s_add", a=2, b=2))
    assert "unknown" in died and total == "4"


def test_streamable_http():
    port = free_port()
    with subprocess.Popen([*COMMAND, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port))
            server = MCP(url=f"http://127.0.0.1:{port}/mcp")
            total, died, after = told(
                server, call("add", a=1, b=2), call("die"), call("add", a=1, b=1)
            )
        finally:
            process.kill()
    assert total == "3" and died.startswith("Error") and after.startswith("Error")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "no-such-program"),
        ([sys.executable, "-c", "exit('needs a token')"], "needs a token"),
    ],
)
def test_a_server_that_cannot_start_says_why(command, cause):
    with pytest.raises(AgentError, match=cause):
        told(MCP(command=command))


def test_arguments_are_read_by_the_servers_schema():
    assert told(MCP(command=COMMAND), call("shout", text=404, ending=None)) == ["404!"]
