"""Seeded: whatever a model does, a run keeps its promises."""

import json
import random
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from thinker import prose
from wire import history_fault

from agentloop import (
    Agent,
    AgentError,
    Budget,
    Model,
    Reply,
    Request,
    ToolCall,
    Usage,
)
from agentloop.models.apis import APIS
from agentloop.models.apis.encoder import Encoder, prepare
from agentloop.request import Fault


class Chaos(Model):
    """A simulated server that does anything to any request, and bills honestly."""

    def __init__(self, pick):
        window = pick.choice([None, 1500, 6000])
        dialect = pick.choice([None, "llama.cpp"])
        super().__init__(
            "m",
            base_url="http://chaos.invalid",
            provider=dialect,
            context_window=window,
            price=(1, 3),
        )
        self.pick, self.encoder, self.billed = pick, Encoder(), []

    async def get_ready(self, need_price=False):
        pass

    async def attempt(self, request, listener=None, encoder=None, policy=None):
        pick, sent = self.pick, prepare(APIS["chat"], request, self.dialect, {})
        body = self.encoder.encode("m", "", sent)
        assert body == Encoder().encode("m", "", sent), "the cached encoding is stale"
        assert history_fault(json.loads(body)["messages"]) is None and request.max_tokens > 0
        assert len(self.billed) < 1500, "the run does not end"
        prompt, cut = len(body) // 4, pick.random() < 0.3
        reply = SimpleNamespace(
            reasoning=pick.choice(["", prose(pick.choice([5, 300]), pick.random())]), truncated=cut
        )
        kind = pick.choice(["call", "call", "call", "text", "nothing", "fault", "hang"])
        if kind == "call":
            made = {"size": pick.choice([1, 200, 4000]), "sound": not cut}
            reply.tool_calls = tuple(
                ToolCall(pick.choice(["", "a"]), pick.choice(["work"] * 4 + ["gone"]), made)
                for _ in range(pick.randint(1, 3))
            )
        elif kind == "text":
            reply.text = "half " if cut else "whole."
        elif kind == "fault":
            reply.text, reply.fault = (
                "broken ",
                Fault(pick.choice(["transient", "overflow", "adapted", "bad_call"]), "fault", 0),
            )
        elif kind == "hang":
            reply.hung_up = pick.choice(["repetition", "allowance"])
        if request.trial:
            reply.confidence = pick.choice([None, 0.5, 1])
        elif request.pause_after and kind == "nothing":
            reply.hung_up = "pause"
        output = request.max_tokens if cut else pick.randrange(min(request.max_tokens, 400))
        self.billed.append((prompt, request.max_tokens, output))
        reply.usage = self.priced(Usage(prompt, output, pick.randint(0, output)))
        return Reply(**vars(reply))


@pytest.mark.parametrize("effort", [None, "auto"])
@example(4799)  # compaction takes out reasoning that the server never counted
@example(110_884_133_362)  # a prefill takes the place of compacted text
@given(st.integers())
def test_any_run_ends_inside_its_budget_with_a_valid_history(effort, seed):
    pick, ran = random.Random(seed), []

    async def work(size: int, sound: bool) -> str:
        ran.append(sound)
        return prose(size, len(ran) % 3)

    chaos, total = Chaos(pick), pick.choice([None, 600, 5000, 50_000])
    budget = Budget(
        total_tokens=total,
        cost=pick.choice([None, 0.004, 0.1]),
        max_tokens=pick.choice([None, 16]),
        ceiling=pick.choice([None, 16, 500]),
        reasoning_tokens=pick.choice([50, 2000]),
        steps=pick.choice([1, 4, 30]),
    )
    try:
        result = Agent(
            chaos,
            tools=[work],
            budget=budget,
            reasoning_effort=effort,
            tool_choice=pick.choice(["auto", "required", "work"]),
        ).run_sync("Go")
    except AgentError as error:
        assert error.__cause__ is None, error.__cause__
        result = error.result
    spent = 0
    for prompt, limit, output in chaos.billed:
        assert spent + prompt + limit <= (total or 10**9)
        spent += prompt + output
    assert result.usage.total_tokens == spent and not result.overshoot and all(ran)
    assert len(result.steps) <= budget.steps
    assert result.output is None or (
        result.output.endswith("whole.") and "broken" not in result.output
    )
    sent = prepare(APIS["chat"], Request(messages=result.messages, max_tokens=1), chaos.dialect, {})
    assert history_fault(json.loads(Encoder().encode("m", "", sent))["messages"]) is None
