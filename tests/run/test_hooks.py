"""Hooks."""

import threading

import pytest
import scenario
from kit import ANSWER, model, round_trip

from agentloop import (
    Agent,
    AgentError,
    Hooks,
    SQLiteJournal,
)


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def test_hooks_guard_sub_agents_too(serve):
    class Guard(Hooks):
        def before_request(self, context, request):
            seen.add(context.agent)

        async def before_tool(self, context, call):
            return "Not b." if call.id == "b" else None

        def after_tool(self, context, call, result):
            return result.upper()

    seen, effects = set(), []
    agent = scenario.build(
        serve(scenario.script).url, effects, hooks=[Guard()], approver=lambda _: True
    )
    told = [m.content for m in agent.run_sync("Go").messages if m.role == "tool"]
    assert (seen, effects, told[0], told[2]) == ({"agent", "clerk"}, ["a", "pay"], "NOTED", "PAID.")
    assert "Not b." in told[1]


def test_resuming_is_no_way_around_a_hook(serve, weather, journal):
    blocking = threading.Event()

    class Guard(Hooks):
        def after_reply(self, context, reply):
            if reply.tool_calls and not blocking.is_set():
                raise PermissionError("no tools")

    server = serve(round_trip)
    agent = Agent(model(server), tools=[weather], hooks=[Guard()], journal=journal)
    for attempt in (lambda: agent.run_sync("?", run_id="r"), lambda: agent.resume_sync("r")):
        with pytest.raises(AgentError, match="no tools") as caught:
            attempt()
        assert isinstance(caught.value.__cause__, PermissionError) and not weather.asked
    blocking.set()
    assert agent.resume_sync("r").output == ANSWER and len(server.requests) == 2
