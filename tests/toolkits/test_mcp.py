"""Against a real MCP server."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st
from kit import ROOT, free_port, is_listening, model, until

from agentloop import Agent, AgentError, ConfigError
from agentloop.testing import ScriptedModel, call
from agentloop.toolkits import MCP
from agentloop.toolkits.mcp.remote import valid_names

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
            (in_a_later_run,) = told(server, call("add", a=1, b=1))
        finally:
            process.kill()
    assert total == "3" and died.startswith("Error") and after.startswith("Error")
    assert "could not be used" in in_a_later_run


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


def test_tools_that_appear_are_offered_at_once_and_many_are_loaded_on_demand(serve):
    server = serve(
        [
            wire.use(wire.call("unlock", {"count": 1})),
            wire.use(wire.call("unlock", {"count": 40})),
            wire.use(wire.call("load_tools", {"names": ["deploy7"]})),
            wire.use(wire.call("deploy7", {"text": "go"})),
            wire.say("Done."),
        ]
    )
    agent = Agent(model(server), tools=[MCP(command=COMMAND)])

    async def twice():
        first = await agent.run("Go")
        await agent.run("Again", history=first.messages)

    asyncio.run(twice())
    before, one_more, many, loaded, last, next_run = map(wire.offered, server.requests)
    assert "deploy0" not in before and "deploy0" in one_more and many == ["unlock", "load_tools"]
    assert loaded == last == next_run == ["unlock", "deploy7", "load_tools"]
    assert "deploy39: Deploy to one more region" in json.dumps(server.requests[2]["tools"])
    assert wire.results(server.requests[4])[-1] == "go!"
    assert "Add before you shout." in server.requests[0]["messages"][0]["content"]


def test_a_config_file_chooses_and_approves_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_PYTHON", sys.executable)
    (tmp_path / "work").mkdir()
    entry = {"command": "${TEST_PYTHON}", "args": COMMAND[1:], "cwd": "work"}
    entry |= {"only": ["add", "unlock"], "requiresApproval": ["t_add"]}
    config = {"mcpServers": {"t": entry, "off": {"command": "gone", "disabled": True}}}
    (file := tmp_path / "mcp.json").write_text(json.dumps(config), "utf-8-sig")
    script = ScriptedModel([call("t_unlock"), call("t_shout", text="a")], call("t_add", a=1, b=2))
    result = asyncio.run(Agent(script, tools=[MCP.from_config(file)]).run("Go"))
    folder, not_offered = (each.content for each in result.steps[0].results)
    assert folder == str(tmp_path / "work") and "no tool named" in not_offered
    assert [each.name for each in result.pending] == ["t_add"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "Cannot read"),
        ("[]", "must hold"),
        ('{"mcpServers": {"a": {}}}', "'a' .* either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "wrong args"),
        ('{"mcpServers": {"a": {"url": "${NOT_SET_ANYWHERE}"}}}', "NOT_SET_ANYWHERE"),
    ],
)
def test_a_wrong_config_says_where(tmp_path, text, cause):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        MCP.from_config(tmp_path / "mcp.json")


def test_a_misspelt_name_is_refused_and_a_rule_sees_the_arguments():
    with pytest.raises(ConfigError, match="no tool 'Shuot'"):
        told(MCP(command=COMMAND, requires_approval=["Shuot"]))
    server = MCP(command=COMMAND, requires_approval=lambda name, arguments: arguments["a"] > 9)
    first, held = told(server, call("add", a=1, b=2), call("add", a="10", b=2))
    assert first == "3" and "before this call was made" in held


@given(st.lists(st.text("a._é", min_size=1) | st.text("ab", min_size=60, max_size=70), unique=True))
def test_names_stay_valid_and_apart(names):
    valid = valid_names(names)
    assert len(set(valid)) == len(names) and all(
        re.fullmatch(r"[\w-]{1,64}", n, re.A) for n in valid
    )
