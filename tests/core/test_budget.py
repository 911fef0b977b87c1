"""Limits on tokens, cost, time and steps, and pools."""

import asyncio
import json
from dataclasses import replace
from itertools import count

import pytest
from actors import lookup, researcher
from kit import ANSWER, causes, model, round_trip
from thinker import Thinker, prose
from wire import call, limit, offered, results, say, use

from agentloop import Agent, AgentError, Budget, BudgetExhausted, Model, Pool, Price


@pytest.mark.parametrize("total", [3000, 7000, 20_000, 60_000])
def test_a_run_stays_inside_its_tokens_and_still_answers(serve, total):
    server = serve(researcher())
    budget = Budget(total_tokens=total, on_limit="return")
    result = Agent(model(server), tools=[lookup], budget=budget).run_sync("Go")
    assert (result.output, result.status) == (ANSWER, "wrapped_up")
    assert total / 4 <= server.spent() <= total
    spent = 0
    for body, bill in zip(server.requests, server.bills, strict=True):
        assert spent + bill["prompt_tokens"] + limit(body) <= total, (
            "the limit sent could overspend"
        )
        spent += bill["total_tokens"]


def test_a_budget_too_small_for_the_prompt_spends_nothing(serve):
    server = serve([say(ANSWER)])
    with pytest.raises(BudgetExhausted):
        Agent(model(server), budget=Budget(total_tokens=100)).run_sync(prose(2000, "long"))
    assert server.requests == []


def test_a_limit_raises_and_the_error_holds_the_best_answer(serve):
    server = serve(researcher())
    with pytest.raises(BudgetExhausted, match="steps") as caught:
        Agent(model(server), tools=[lookup], budget=Budget(steps=5)).run_sync("Go")
    result = caught.value.result
    assert (result.output, result.status, len(server.requests)) == (ANSWER, "wrapped_up", 5)


def test_a_model_going_in_circles_is_stopped(serve):
    turns = count()

    def circle(body):
        return (
            use(call("lookup", {"topic": "ab"[next(turns) % 2]})) if offered(body) else say(ANSWER)
        )

    server = serve(circle)
    agent = Agent(model(server), tools=[lookup], budget=Budget(on_limit="return"))
    assert agent.run_sync("Go").status == "wrapped_up"
    assert len(server.requests) <= 16


def test_polling_is_not_a_circle(serve):
    ticks = count()

    def poll() -> str:
        return f"{next(ticks) * 5}% done"

    server = serve(lambda body: use(call("poll")) if len(results(body)) < 20 else say(ANSWER))
    agent = Agent(model(server), tools=[poll], budget=Budget(steps=100))
    assert agent.run_sync("Go").status == "completed"


def test_a_huge_result_keeps_its_head_and_tail(serve):
    def dump() -> str:
        return "FIRST " + "x" * 5_000_000 + " LAST"

    server = serve([use(call("dump")), say(ANSWER)])
    Agent(model(server), tools=[dump]).run_sync("Go")
    (sent,) = results(server.requests[1])
    assert len(sent) < 120_000 and "FIRST" in sent and "LAST" in sent


def test_a_cost_limit_with_no_price_is_refused_before_spending(serve):
    server = serve([say(ANSWER)])
    with pytest.raises((AgentError, ValueError), match=r"(?i)price"):
        Agent(model(server), budget=Budget(cost=0.5)).run_sync("Hi")
    assert server.requests == []


def test_a_run_overrides_its_budget_field_by_field(serve):
    server = serve(researcher())
    agent = Agent(
        model(server), tools=[lookup], budget=Budget(steps=2, max_tokens=50, on_limit="return")
    )
    assert len(agent.run_sync("Go", budget=Budget(steps=3)).steps) == 3
    assert {limit(body) for body in server.requests} == {50}
    with pytest.raises(BudgetExhausted):
        agent.run_sync("Go", budget=Budget(on_limit="raise"))


def test_an_agent_with_no_tools_gives_nothing_up_to_a_limit(serve):
    agent = Agent(model(serve([say(ANSWER)])), budget=Budget(steps=1, total_tokens=1450))
    assert agent.run_sync(prose(300, "q")).status == "completed"


@pytest.mark.parametrize("bytes_per_token", [1.5, 2.5, 4, 6])
@pytest.mark.parametrize("total", [4000, 15_000])
@pytest.mark.parametrize("words", ["topic", "天気予報" * 30])
def test_the_worst_case_of_every_request_fits(serve, bytes_per_token, total, words):
    server, spent = serve(researcher(words), bytes_per_token=bytes_per_token), 0
    budget = Budget(total_tokens=total, on_limit="return")
    assert Agent(model(server), tools=[lookup], budget=budget).run_sync("Go").output == ANSWER
    for body, bill in zip(server.requests, server.bills, strict=True):
        assert spent + bill["prompt_tokens"] + limit(body) <= total
        spent += bill["total_tokens"]


def test_an_overshoot_is_reported(serve):
    agent = Agent(
        model(serve([say(ANSWER)], bytes_per_token=0.01)), budget=Budget(total_tokens=1000)
    )
    result = agent.run_sync("Hi")
    assert result.overshoot == {"total_tokens": result.usage.total_tokens - 1000}


def test_a_cost_limit(serve):
    server = serve(researcher())
    agent = Agent(
        model(server, price=Price(2, 10)),
        tools=[lookup],
        budget=Budget(cost=0.05, on_limit="return"),
    )
    result = agent.run_sync("Go")
    billed = sum(
        bill["prompt_tokens"] * 2 + bill["completion_tokens"] * 10 for bill in server.bills
    )
    assert (result.stop_reason, result.usage.cost) == ("cost", pytest.approx(billed / 1e6))
    assert 0.02 < result.usage.cost <= 0.05


def test_a_published_price_is_found(serve):
    named = Model("gpt-5", base_url=serve([say(ANSWER)]).url)
    assert 0 < Agent(named, budget=Budget(cost=1)).run_sync("?").usage.cost < 0.01


def test_time_runs_out_in_a_tool(serve):
    async def wait() -> str:
        await asyncio.sleep(60)

    server = serve(lambda body: use(call("wait")) if offered(body) else say(ANSWER))
    result = Agent(
        model(server), tools=[wait], budget=Budget(seconds=3, on_limit="return")
    ).run_sync("?")
    assert (result.output, result.stop_reason) == (ANSWER, "seconds")


def test_time_runs_out_in_a_thought(serve):
    thinker = Thinker({"q": 30_000}, pace=0.02)
    result = Agent(model(serve(thinker)), budget=Budget(seconds=3, on_limit="return")).run_sync("q")
    assert (result.output, result.stop_reason) == (thinker.early_answer, "seconds")


def test_a_pool_is_shared_fairly_and_every_run_answers(serve):
    server, pool = serve(researcher()), Pool(total_tokens=80_000)
    agent = Agent(model(server), tools=[lookup], budget=Budget(pool=pool, on_limit="return"))

    async def batch():
        return await asyncio.gather(*(agent.run("Go") for _ in range(8)))

    finished = asyncio.run(batch())
    assert {result.output for result in finished} == {ANSWER}
    assert 40_000 < pool.spent_tokens == server.spent() <= 80_000
    assert min(result.usage.total_tokens for result in finished) > 4000


def test_a_latecomer_waits_for_what_another_run_holds(serve):
    server, pool = serve([replace(say(ANSWER), pace=0.05)]), Pool(total_tokens=1000)
    agent = Agent(model(server), budget=Budget(pool=pool))

    async def staggered():
        first = asyncio.create_task(agent.run("One"))
        while not server.requests:
            await asyncio.sleep(0.01)
        return [await agent.run("Two"), await first]

    assert [result.status for result in asyncio.run(staggered())] == ["completed"] * 2


def test_a_model_going_in_circles_is_warned_first(serve):
    def circle(body):
        return (
            say(ANSWER) if "same calls" in json.dumps(body) else use(call("lookup", {"topic": "a"}))
        )

    result = Agent(model(serve(circle)), tools=[lookup]).run_sync("Go")
    assert (result.status, causes(result)) == ("completed", [("loop", "warn")])


@pytest.mark.parametrize("total", [5000, 8000, 9000, 11_000])
def test_a_long_prompt_and_a_long_thought_still_end_in_an_answer(serve, total):
    server = serve(thinker := Thinker({"q": 20_000}))
    agent = Agent(model(server), budget=Budget(total_tokens=total, on_limit="return"))
    result = agent.run_sync("q " + prose(2000, "doc"))
    assert (result.output, result.status) == (thinker.early_answer, "wrapped_up")
    assert server.spent() <= total


def test_a_huge_call_does_not_eat_the_reserve(serve):
    def write(text: str) -> str:
        return "written"

    server = serve(
        lambda body: (
            use(call("write", {"text": prose(5000, "file")})) if offered(body) else say(ANSWER)
        )
    )
    agent = Agent(
        model(server), tools=[write], budget=Budget(total_tokens=10_000, on_limit="return")
    )
    assert agent.run_sync("Go").output == ANSWER and server.spent() <= 10_000


def test_runs_take_turns_when_even_shares_are_too_small(serve, weather):
    agent = Agent(model(serve(round_trip)), tools=[weather], budget=Budget(pool=Pool(20_000)))

    async def batch():
        return await asyncio.gather(*(agent.run("Paris?") for _ in range(40)))

    assert {result.status for result in asyncio.run(batch())} == {"completed"}


@pytest.mark.parametrize("thought", [0, 150])
def test_every_run_on_a_pool_keeps_its_last_step(serve, thought):
    endless = researcher()

    def script(body):
        reply = endless(body)
        if offered(body):
            reply.message["reasoning_content"] = prose(thought, "plan")
        return reply

    server, pool = serve(script), Pool(100_000)
    server.max_requests = 1000
    agent = Agent(model(server), tools=[lookup], budget=Budget(pool=pool, on_limit="return"))

    async def batch():
        return await asyncio.gather(*(agent.run("Research it.") for _ in range(100)))

    assert {result.output for result in asyncio.run(batch())} == {ANSWER}
    assert server.spent() <= 100_000


@pytest.mark.parametrize(
    ("budget", "advice"),
    [
        (Budget(total_tokens=10, pool=Pool(9000)), r"Raise Budget\(total_tokens="),
        (Budget(total_tokens=9000, pool=Pool(10)), "Raise the total_tokens of the Pool"),
    ],
)
def test_an_exhausted_run_names_the_limit_that_ended_it(serve, budget, advice):
    with pytest.raises(BudgetExhausted, match=advice):
        Agent(model(serve([say(ANSWER)])), budget=budget).run_sync("?")


def test_reasoning_that_the_server_never_counts_does_not_end_a_run_that_fits(serve):
    def script(body):
        if not offered(body) or len(results(body)) == 4:
            return say(ANSWER)
        topic = str(len(results(body)))
        return use(call("lookup", {"topic": topic}), reasoning_content=prose(1500, topic))

    server = serve(script)
    counted = server.prompt_tokens
    server.prompt_tokens = lambda body: counted(
        body | {"messages": [{**each, "reasoning_content": ""} for each in body["messages"]]}
    )
    agent = Agent(model(server), tools=[lookup])
    needed = agent.run_sync("Go").usage.total_tokens
    assert agent.run_sync("Go", budget=Budget(total_tokens=needed * 2)).status == "completed"
