"""Approvals that give other arguments."""

import pytest
from kit import model
from wire import call, results, say, use

from agentloop import Agent, ConfigError, SQLiteJournal, tool


def script(body):
    if results(body):
        return say(results(body)[0])
    if body["messages"][0]["content"] == "Delegate.":
        return use(call("clerk", {"task": "Refund."}, id="c"))
    return use(call("refund", {"euros": 500}, id="r"))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent(serve, paid, tmp_path):
    @tool(requires_approval=True)
    def refund(euros: int) -> str:
        paid.append(euros)
        return "Paid."

    clerk = Agent(model(serve(script)), tools=[refund])
    tools = [refund, clerk.as_tool("clerk", "Refunds.")]
    return clerk.clone(tools=tools, journal=SQLiteJournal(tmp_path / "runs.db"))


@pytest.mark.parametrize(("prompt", "call_id"), [("Refund.", "r"), ("Delegate.", "c/r")])
def test_arguments_that_do_not_fit_leave_the_call_waiting(agent, paid, prompt, call_id):
    agent.run_sync(prompt, run_id="x")
    for wrong in ({"euros": "five"}, {}, {"euros": object()}):
        with pytest.raises(ConfigError, match=r"do not fit|JSON data"):
            agent.resume_sync("x", approve={call_id: wrong})
        assert agent.journal.read("x").status == "paused"
        assert [each.arguments for each in agent.journal.read("x").pending] == [{"euros": 500}]
    result = agent.resume_sync("x", approve={call_id: {"euros": 5}})
    assert paid == [5] and 'arguments to {"euros": 5}]\nPaid.' in result.output
    assert agent.resume_sync("x", approve={call_id: {"euros": 5}}).output == result.output
    with pytest.raises(ConfigError, match="cannot be changed"):
        agent.resume_sync("x", approve={call_id: {"euros": 6}})


@pytest.mark.parametrize("moved", [False, True])
def test_a_plain_yes_afterwards_keeps_the_change(agent, paid, serve, moved):
    first = tool(lambda: None, name="first", requires_approval=True, sequential=True)
    step = use(call("first", id="f"), call("refund", {"euros": 500}, id="r"))
    agent = agent.clone(
        model=model(serve([step, say("Ok.")])), tools=[first, *agent.tools.values()]
    )
    agent.run_sync("Go.", run_id="x")
    agent.resume_sync("x", approve={"r": {"euros": 5}})
    agent.resume_sync("x", approve=["f", "r"], moved=moved)
    assert paid == [5]


def test_an_approver_may_give_them_too(agent, paid):
    agent.clone(approver=lambda call: call.arguments | {"euros": 20}).run_sync("Refund.")
    assert paid == [20]
