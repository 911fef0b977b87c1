"""Hand-offs, and agents whose settings depend on the run."""

from dataclasses import dataclass

import pytest
from kit import model, watch
from wire import call, offered, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    BudgetExhausted,
    ConfigError,
    Hooks,
    RunContext,
    SQLiteJournal,
    tool,
)

TO_BILLING, TO_DESK = use(call("transfer_to_billing")), use(call("transfer_to_desk"))


def team(server, billing=None, **desk):
    billing = Agent(model(server), name="billing", instructions="Bills.", **billing or {})
    desk = Agent(model(server), name="desk", instructions="Desk.", handoffs=[billing], **desk)
    billing.handoffs.append(desk)
    return desk


def test_the_other_agent_answers_in_its_own_way_on_the_same_budget(serve):
    server = serve([TO_BILLING, use(call("final_result", {"value": 9}))])
    events, _, result = watch(team(server, {"output_type": int, "reasoning_effort": "low"}))
    assert (result.output, result.agent, result.usage.total_tokens) == (
        9,
        "billing",
        server.spent(),
    )
    first, second = server.requests
    assert (second["messages"][0]["content"], second["reasoning_effort"]) == ("Bills.", "low")
    assert offered(first) == ["transfer_to_billing"] and "reasoning_effort" not in first
    assert [each.agent for each in events if each.type in ("handoff", "done")] == ["billing"] * 2


def test_a_conversation_stays_with_whoever_had_it_last(serve):
    server = serve([TO_BILLING, say("1"), say("2"), TO_DESK, say("3"), say("4")])
    chat = team(server).conversation("a")
    assert [chat.run_sync("Hi.").agent for _ in range(4)] == ["billing", "billing", "desk", "desk"]


def test_passing_the_buck_for_ever_is_a_loop(serve):
    server = serve(lambda body: use(call(offered(body)[0])) if offered(body) else say("Stuck."))
    with pytest.raises(BudgetExhausted, match="same calls"):
        team(server).run_sync("Hi.")


def test_the_first_agents_hooks_and_limits_hold_after_it(serve):
    class Guard(Hooks):
        def before_tool(self, context, call):
            return "No." if call.name == "pay" and context.agent == "billing" else None

    def pay() -> None:
        raise AssertionError

    server = serve([TO_BILLING, use(call("pay")), say("Sorry.")])
    desk = team(
        server, {"tools": [pay]}, hooks=[Guard()], budget=Budget(steps=3, on_limit="return")
    )
    assert (
        desk.run_sync("Hi.").stop_reason == "steps" and "refused" in results(server.requests[2])[1]
    )


def test_of_two_hand_offs_in_a_step_the_first_counts(serve):
    server = serve([use(call("transfer_to_a"), call("transfer_to_b")), say("Ok.")])
    a, b = (Agent(model(server), name=name) for name in "ab")
    assert Agent(model(server), handoffs=[a, b]).run_sync("Hi.").agent == "a"
    assert "only one" in results(server.requests[1])[1]
    with pytest.raises(ConfigError, match="different name"):
        Agent(model(server), handoffs=[Agent(model(server))])


def test_a_run_that_stops_as_it_is_handed_off_resumes_with_the_other_agent(serve, tmp_path):
    server, troubles = serve([TO_BILLING, say("Ok.")]), [OSError("Down.")]

    def instructions(context):
        if troubles:
            raise troubles.pop()
        return f"Step {context.step} of {context.agent}."

    billing = Agent(model(server), name="billing", instructions=instructions)
    desk = Agent(model(server), handoffs=[billing], journal=SQLiteJournal(tmp_path / "runs.db"))
    with pytest.raises(AgentError, match="Down"):
        desk.run_sync("Hi.", run_id="r")
    assert desk.resume_sync("r").agent == "billing"
    assert server.requests[1]["messages"][0]["content"] == "Step 1 of billing."


@dataclass
class Account:
    is_signed_in: bool = False


def test_a_tool_is_switched_for_each_step_and_again_on_a_resume(serve):
    def sign_in(context: RunContext[Account]) -> None:
        context.deps.is_signed_in = True

    @tool(enabled=lambda context: context.deps.is_signed_in, requires_approval=True)
    def pay() -> None:
        raise AssertionError

    server = serve([use(call("sign_in")), use(call("pay")), say("Ok.")])
    agent = Agent(model(server), tools=[sign_in, pay], deps_type=Account)
    with pytest.raises(ConfigError, match="deps="):
        agent.run_sync("Pay.")
    paused = agent.run_sync("Pay.", deps=Account())
    agent.resume_sync(paused.run_id, approve=[paused.pending[0].id], deps=Account())
    assert [offered(body) for body in server.requests] == [
        ["sign_in"],
        ["sign_in", "pay"],
        ["sign_in"],
    ]
    assert "no tool named" in results(server.requests[2])[1]


def test_a_forced_tool_that_is_off_is_not_asked_for(serve, weather):
    off = tool(weather, enabled=lambda _: False)
    assert (
        Agent(model(serve([say("Ok.")])), tools=[off], tool_choice=off).run_sync("?").output
        == "Ok."
    )


def test_a_clone_shares_conversations_and_nothing_that_it_changes(serve, weather):
    server = serve([say("Ok.")])
    agent = Agent(model(server), instructions="One.", tools=[weather])
    agent.conversation("a").run_sync("1")
    assert len(agent.clone(tools=[]).conversation("a").run_sync("2").messages) == 4
    assert server.requests[1]["messages"][0]["content"] == "One." and not offered(
        server.requests[1]
    )
    assert list(agent.tools) == ["get_weather"]
    with pytest.raises(ConfigError, match="no setting 'modle'"):
        agent.clone(modle="x")
