"""Continuations, run limits, pools and compaction."""

import asyncio
import json
from dataclasses import replace
from itertools import count, pairwise

import pytest
from kit import ANSWER, TRACE, causes, model, round_trip, watch
from test_budget import lookup, researcher
from thinker import Thinker, prose
from wire import Deltas, call, limit, offered, refuse, results, say, thinking_lowered, use

from agentloop import Agent, Budget, BudgetExhausted, Model, ModelError, Pool, Price

TIGHT = Budget(max_tokens=64, ceiling=64)


def prefill(body):
    return body["messages"][-1] if body["messages"][-1]["role"] == "assistant" else None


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


@pytest.mark.parametrize("provider", ["vllm", "sglang"])
def test_a_trace_is_continued_in_tags(serve, provider):
    server = serve(
        [
            say("", "length", reasoning="One, "),
            say("", "length", reasoning="two, "),
            say(ANSWER, reasoning="three."),
        ]
    )
    result = Agent(model(server, provider=provider), budget=TIGHT).run_sync("?")
    assert prefill(server.requests[2])["content"] == "<think>\nOne, two, "
    assert server.requests[2]["continue_final_message"] is True
    assert (result.reasoning, result.messages[-1].reasoning.text) == ("One, two, three.",) * 2


def test_an_answer_is_joined_exactly(serve, stream):
    def parts(body):
        said = (prefill(body) or {}).get("content", "")
        new = ANSWER[len(said) :][:6]
        finish = "stop" if said + new == ANSWER else "length"
        return say(new if body.get("stream") else said + new, finish)

    _, shown, result = watch(
        Agent(model(serve(parts), provider="llama.cpp", stream=stream), budget=TIGHT)
    )
    assert (result.output, shown) == (ANSWER, ANSWER)


@pytest.mark.parametrize("how", ["refuses", "ignores"])
def test_a_continuation_that_fails_is_not_tried_again(serve, how, stream):
    thinker = Thinker({"q": 1500})

    def script(body):
        if prefill(body) and body.get("continue_final_message") and how == "refuses":
            return refuse(400, "Assistant response prefill is incompatible with enable_thinking.")
        return thinker(body)

    server = serve(script)
    agent = Agent(
        model(server, provider="llama.cpp", stream=stream),
        budget=Budget(max_tokens=500, ceiling=1000),
    )
    assert agent.run_sync("q").output == thinker.early_answer
    server.requests.clear()
    assert agent.run_sync("q").output == thinker.early_answer
    assert not any("continue_final_message" in body for body in server.requests)


def test_an_answer_that_starts_over_is_not_joined(serve):
    server = serve([say(ANSWER[:20], "length"), say(ANSWER)])
    _, shown, result = watch(Agent(model(server, provider="vllm"), budget=Budget(max_tokens=64)))
    assert (result.output, shown) == (ANSWER, ANSWER)


def test_a_dropped_stream_keeps_its_thinking(serve):
    server = serve([Deltas([{"reasoning_content": TRACE}], end="reset"), say(ANSWER)])
    Agent(model(server, provider="llama.cpp")).run_sync("?")
    assert prefill(server.requests[1])["reasoning_content"] == TRACE


@pytest.mark.parametrize(("provider", "sent"), [("dashscope", [300]), ("llama.cpp", [])])
def test_the_servers_own_thinking_budget_is_used_only_where_there_is_no_prefill(
    serve, provider, sent
):
    server = serve([say(ANSWER, reasoning_content=TRACE)])
    Agent(model(server, provider=provider), budget=Budget(reasoning_tokens=300)).run_sync("?")
    assert [value for key, value in server.requests[0].items() if "budget" in key] == sent


def test_a_closed_thought_is_quoted_in_the_models_own_voice(serve):
    server = serve([say("", "length", reasoning=TRACE), say(ANSWER)])
    result = Agent(model(server), budget=TIGHT).run_sync("?")
    assert thinking_lowered(server.requests[1]) and len(result.messages) == 2
    assert [m["role"] for m in server.requests[1]["messages"] if TRACE in m["content"]] == [
        "assistant"
    ]


def test_a_call_too_big_for_the_ceiling_is_asked_to_shrink(serve, weather):
    server = serve([use(call("get_weather", '{"city": "Pa'), finish="length")])
    with pytest.raises(BudgetExhausted, match="tool call was cut off every time"):
        Agent(model(server), tools=[weather], budget=TIGHT).run_sync("?")
    assert "split the work" in server.requests[1]["messages"][-1]["content"] and not weather.asked


def test_honest_length_and_a_repetitive_answer_pass_the_watch(serve):
    code, table = prose(900, "code"), "| a | b |\n" * 2000
    reply = replace(
        say(table, reasoning=f"{prose(5000, 'a')} {code} Again: {code} {code}"), piece=200
    )
    result = Agent(model(serve([reply]))).run_sync("?")
    assert (result.output, result.recoveries) == (table.strip(), [])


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


def test_masking_keeps_the_cached_prefix_and_the_full_history(serve):
    server = serve(researcher())
    budget = Budget(steps=60, on_limit="return")
    result = Agent(model(server, context_window=12_000), tools=[lookup], budget=budget).run_sync(
        "Go"
    )
    sent = [body["messages"] for body in server.requests]
    broken = sum(after[: len(before)] != before for before, after in pairwise(sent))
    assert 0 < broken < 10 and max(bill["prompt_tokens"] for bill in server.bills) < 12_000
    assert all(len(m.content) > 1500 for m in result.messages if m.role == "tool")


def test_a_summary_is_made_when_masking_is_not_enough(serve):
    steps = count()

    def note(text: str) -> str:
        return "ok"

    def script(body):
        if not offered(body):
            return say("SUMMARY")
        step = next(steps)
        return use(call("note", {"text": prose(400, step)})) if step < 30 else say(ANSWER)

    server = serve(script)
    _, shown, result = watch(Agent(model(server, context_window=4000), tools=[note]), "TASK")
    last = server.requests[-1]["messages"]
    assert (shown, len(result.steps), last[0]["content"]) == (ANSWER, 31, "TASK")
    assert [m["role"] for m in last if "SUMMARY" in (m["content"] or "")] == ["assistant"]
    assert all(
        bill["prompt_tokens"] + limit(body) <= 4000
        for body, bill in zip(server.requests, server.bills, strict=True)
    )
    assert result.usage.total_tokens == server.spent()


def test_one_result_larger_than_the_window_is_shortened(serve):
    def dump() -> str:
        return f"FIRST {prose(9000, 'x')} LAST"

    server = serve([use(call("dump")), say(ANSWER)])
    Agent(model(server, context_window=2000), tools=[dump]).run_sync("Go")
    (sent,) = results(server.requests[1])
    assert (
        server.bills[1]["prompt_tokens"] < 2000
        and sent.startswith("FIRST")
        and sent.endswith("LAST")
    )


def test_a_context_that_fills_during_a_reply_is_compacted(serve):
    steps = count()

    def script(body):
        if (room := 3001 - server.prompt_tokens(body)) < 600:
            return say("", "length", tokens=room, reasoning=TRACE)
        return (
            use(call("lookup", {"topic": f"t{step}"})) if (step := next(steps)) < 8 else say(ANSWER)
        )

    server = serve(script)
    result = Agent(model(server), tools=[lookup]).run_sync("Go")
    assert result.output == ANSWER and set(causes(result)) == {("context_full", "compact")}


def test_a_prompt_that_can_never_fit_is_refused_at_once(serve):
    error = (
        "request (6031 tokens) exceeds the available context size (4096 tokens), try increasing it"
    )
    server = serve([refuse(400, error)])
    with pytest.raises(ModelError, match="Shorten the prompt"):
        Agent(model(server)).run_sync(prose(6000, "long"))
    assert len(server.requests) == 1


def test_a_server_that_drops_the_start_of_the_prompt_is_noticed(serve):
    steps = count()
    server = serve(
        lambda body: (
            use(call("lookup", {"topic": f"t{n}"})) if (n := next(steps)) < 15 else say(ANSWER)
        )
    )
    true_count = server.prompt_tokens
    server.prompt_tokens = lambda body: min(true_count(body), 4096)
    result = Agent(model(server), tools=[lookup]).run_sync("Go")
    (noticed,) = (r for r in result.recoveries if r.cause == "prompt_dropped")
    assert "OLLAMA_CONTEXT_LENGTH" in noticed.detail and true_count(server.requests[-1]) < 4096
    with pytest.raises(ModelError, match="num_ctx"):
        Agent(model(server)).run_sync(prose(20_000, "long"))


def test_thinking_that_was_cut_before_its_only_tag_is_not_left_in_the_answer(serve):
    server = serve([say("Six sevens are ", "length"), say("42.\n</think>\n\nIt is 42.")])
    _, shown, result = watch(Agent(model(server, provider="vllm"), budget=TIGHT))
    assert (result.output, shown, result.reasoning) == (
        "It is 42.",
        "It is 42.",
        "Six sevens are 42.",
    )


def test_a_high_estimate_of_a_long_prompt_does_not_starve_the_reply(serve):
    thinker = Thinker({"q": 1000})
    result = Agent(model(serve(thinker), context_window=16_000)).run_sync(
        "q " + prose(12_000, "doc")
    )
    assert (result.output, causes(result)) == (
        thinker.answer,
        [("cut_in_reasoning", "raise_limit")],
    )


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


def test_the_allowance_holds_without_a_stream(serve):
    server = serve(Thinker({"q": 20_000}))
    Agent(
        model(server, stream=False), budget=Budget(reasoning_tokens=2000, max_tokens=500)
    ).run_sync("q")
    assert sum(bill["completion_tokens"] for bill in server.bills) < 3100


def test_a_silent_output_cap_or_a_fallback_does_not_shrink_the_window(serve):
    thoughtful = [use(call("lookup", {"topic": t}), reasoning=prose(1500, t)) for t in "abc"]
    first = serve([*thoughtful, say("", "length", tokens=1501, reasoning=TRACE), refuse(401, "No")])
    second = serve([say(ANSWER)])
    Agent(model(first, context_window=128_000, fallback=model(second)), tools=[lookup]).run_sync(
        "Go"
    )
    assert [results(body) for body in second.requests] == [[lookup(topic) for topic in "abc"]]


@pytest.mark.parametrize(
    "second", ["", "To reset the router: press it."], ids=["empty", "reworded"]
)
def test_a_doubtful_continuation_is_not_believed(serve, second):
    server = serve(
        [say("To reset the router: 1. Unplug it. 2.", "length"), say(second), say(ANSWER)]
    )
    assert (
        Agent(model(server, provider="vllm"), budget=Budget(max_tokens=64)).run_sync("?").output
        == ANSWER
    )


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


def test_masking_reasoning_makes_room_for_the_newest_result_and_the_next_reply(serve):
    def think_and_read(body):
        if (step := len(results(body))) == 5:
            return say(ANSWER)
        return use(call("read", {"page": step}), reasoning=prose(2000, step))

    def read(page: int) -> str:
        return prose(500, page)

    server = serve(think_and_read)
    Agent(model(server, context_window=8192), tools=[read]).run_sync("Go")
    assert [results(body)[-1] for body in server.requests[1:]] == [read(n) for n in range(5)]
    assert min(body["max_tokens"] for body in server.requests) >= 2048
