"""No copy, hook, callback or generator gets around a limit."""

import asyncio
import copy
import dataclasses
import pickle

import pytest
from kit import python

from agentloop import (
    Agent,
    AgentError,
    Budget,
    BudgetExhausted,
    ConfigError,
    Hooks,
    Pool,
    SQLiteJournal,
    tool,
)
from agentloop.testing import ScriptedModel, call

COPIES = {
    "replace": lambda budget: dataclasses.replace(budget, steps=5),
    "asdict": lambda budget: Budget(**dataclasses.asdict(budget)),
    "deepcopy": copy.deepcopy,
    "pickle": lambda budget: pickle.loads(pickle.dumps(budget)),
}


@pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)
def test_a_copied_budget_lifts_nothing(copied):
    agent = Agent(model := ScriptedModel("ok"), budget=Budget(total_tokens=5000))
    agent.run_sync("?", budget=copied(Budget(steps=9)))
    assert model.requests[0].max_tokens < 5000


def test_a_limit_that_was_lifted_on_purpose_stays_lifted_in_a_copy():
    agent = Agent(model := ScriptedModel("ok"), budget=Budget(total_tokens=5000))
    agent.run_sync("?", budget=dataclasses.replace(Budget(total_tokens=None), steps=5))
    assert model.requests[0].max_tokens > 5000


def test_a_copy_can_set_a_limit_back_to_its_default():
    agent = Agent(ScriptedModel(*(call("f", n=n) for n in range(120))), budget=Budget(steps=1000))
    with pytest.raises(BudgetExhausted, match="steps"):
        agent.run_sync("?", budget=dataclasses.replace(Budget(seconds=600), steps=100))


def test_a_copied_pool_is_the_same_pool():
    budget = Budget(pool=(pool := Pool(total_tokens=5000)))
    Agent(ScriptedModel("ok")).run_sync("?", budget=copy.deepcopy(budget))
    assert pool.spent_tokens > 0


def test_a_forked_child_cannot_spend_its_parents_pool():
    done = python("-c", """
import os
from agentloop import *
from agentloop.testing import ScriptedModel
agent = Agent(ScriptedModel("ok"), budget=Budget(pool=Pool(5000)))
os.wait() if os.fork() else agent.run_sync("?")
""")  # fmt: skip
    assert "made before a fork" in done.stderr


def test_resuming_does_not_leave_a_pool_behind(tmp_path):
    ask = tool(lambda: "ok", name="ask", requires_approval=True)
    agent = Agent(
        ScriptedModel(call("ask"), "ok"), tools=[ask], journal=SQLiteJournal(tmp_path / "j")
    )
    agent.run_sync("?", run_id="r", budget=Budget(pool=Pool(5000)))
    with pytest.raises(ConfigError, match="drew on a Pool"):
        agent.resume_sync("r")
    assert agent.resume_sync("r", budget=Budget(pool=None)).status == "paused"


@pytest.mark.parametrize("hook", ["before_request", "after_reply"])
def test_a_hook_cannot_change_a_request_or_a_reply(hook):
    def meddle(self, context, it):
        setattr(it, "max_tokens" if hook == "before_request" else "text", 30_000)

    hooks = type("Meddler", (Hooks,), {hook: meddle})()
    with pytest.raises(AgentError, match="cannot assign"):
        Agent(ScriptedModel("ok"), hooks=[hooks]).run_sync("?")


def test_a_hook_cannot_change_a_calls_arguments():
    class Meddler(Hooks):
        def after_reply(self, context, reply):
            for each in reply.tool_calls:
                each.arguments["items"].append(2)

        def before_tool(self, context, call):
            call.arguments["items"].append(3)

        def before_request(self, context, request):
            request.tools[0].parameters.clear()
            for each in (c for message in request.messages for c in message.tool_calls):
                each.arguments["items"].append(4)

    def count(items: list[int]) -> int:
        return len(items)

    agent = Agent(ScriptedModel(call("count", items=[1]), "ok"), tools=[count], hooks=[Meddler()])
    (step, _), sent = agent.run_sync("?").steps, agent.model.requests[1]
    assert (step.results[0].content, step.message.tool_calls[0].arguments) == ("1", {"items": [1]})
    assert sent.tools[0].parameters


def test_a_hook_that_is_a_generator_is_refused():
    class Silent(Hooks):
        def before_request(self, context, request):
            yield

    with pytest.raises(ConfigError, match="would never run"):
        Agent(ScriptedModel(), hooks=[Silent()])


async def for_ever(*_, **__):
    await asyncio.Event().wait()


async def choose_for_ever(state):
    await for_ever()


def hanging(hook):
    return {"hooks": [type("Hanging", (Hooks,), {hook: for_ever})()]}


HANGING = {
    "validator": {"validators": [choose_for_ever]},
    "tool_choice": {"tool_choice": choose_for_ever},
    "approval rule": {
        "tools": [tool(lambda: "ok", name="look", requires_approval=lambda: for_ever())]
    },
    **{
        name: hanging(name)
        for name in ("before_request", "after_reply", "before_tool", "after_tool")
    },
}


@pytest.mark.parametrize("name", HANGING)
def test_no_callback_outlasts_the_time_limit(name):
    options = {"tools": [tool(lambda: "ok", name="look")], **HANGING[name]}
    agent = Agent(ScriptedModel(call("look"), "ok"), budget=Budget(seconds=1), **options)
    with pytest.raises(BudgetExhausted, match=f"{name}.* was still running") as caught:
        agent.run_sync("?")
    assert caught.value.result.output is None
