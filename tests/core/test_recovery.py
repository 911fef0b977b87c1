"""Replies that are cut, empty or endless."""

from dataclasses import replace

import pytest
from kit import ANSWER, TRACE, model, round_trip, watch
from thinker import Thinker, prose
from wire import Deltas, call, limit, refuse, say, thinking_lowered, use

from agentloop import Agent, Budget, BudgetExhausted

TIGHT = Budget(max_tokens=64, ceiling=64)


def prefill(body):
    return body["messages"][-1] if body["messages"][-1]["role"] == "assistant" else None


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
@pytest.mark.parametrize("arguments", ['{"city": "Pa', "{}"])
def test_a_cut_call_never_runs(serve, finish, arguments, stream):
    ran = []

    def get_weather(city: str = "nowhere") -> str:
        ran.append(city)
        return "clear"

    def cut(body):
        if limit(body) > 64:
            return round_trip(body)
        return use(call("get_weather", arguments), finish=finish, tokens=limit(body))

    agent = Agent(
        model(serve(cut), stream=stream), tools=[get_weather], budget=Budget(max_tokens=64)
    )
    assert (agent.run_sync("Paris?").output, ran) == (ANSWER, ["Paris"])


def test_a_cut_answer_is_finished(serve, stream):
    def cut(body):
        # Like OpenAI, this server has no prefill: it goes on only when a user message asks it to.
        if [m["role"] for m in body["messages"][-2:]] == ["assistant", "user"]:
            return say(ANSWER[12:])
        return say(ANSWER) if limit(body) > 64 else say(ANSWER[:12], "length")

    _, shown, result = watch(Agent(model(serve(cut), stream=stream), budget=Budget(max_tokens=64)))
    assert (result.output, shown) == (ANSWER, ANSWER)


def test_an_unclosed_trace_is_not_an_answer(serve, stream):
    server = serve([say(f"<think>{TRACE}", "length"), say(ANSWER)])
    agent = Agent(model(server, stream=stream), budget=Budget(max_tokens=64))
    assert agent.run_sync("Hi").output == ANSWER


def test_a_clean_stop_with_no_answer_is_asked_again(serve, stream):
    server = serve([say("", reasoning_content=TRACE), say(ANSWER)])
    assert Agent(model(server, stream=stream)).run_sync("Hi").output == ANSWER


def test_a_trace_is_continued_not_paid_for_twice(serve, stream):
    thinker = Thinker({"q": 2500}, continues=True)
    server = serve(thinker)
    budget = Budget(max_tokens=1000, ceiling=1000)
    result = Agent(model(server, provider="llama.cpp", stream=stream), budget=budget).run_sync("q")
    assert (result.output, result.reasoning.strip()) == (thinker.answer, thinker.trace("q").strip())
    assert result.usage.output_tokens <= 2550
    assert max(map(limit, server.requests)) == 1000


def test_a_raised_limit_is_remembered(serve, weather):
    def hungry(body):
        return round_trip(body) if limit(body) > 3000 else say("", "length", reasoning=TRACE)

    server = serve(hungry)
    Agent(model(server), tools=[weather], budget=Budget(max_tokens=256)).run_sync("Paris?")
    assert len(server.requests) == 3


@pytest.mark.parametrize("provider", [None, "llama.cpp"])
def test_a_thinking_allowance_holds_when_the_server_ignores_it(serve, provider):
    thinker = Thinker({"q": 20_000}, continues=bool(provider), pace=0.002)
    server = serve(thinker)
    result = Agent(model(server, provider=provider), budget=Budget(reasoning_tokens=500)).run_sync(
        "q"
    )
    assert result.output.endswith(thinker.early_answer)  # a prefill may open the answer
    assert server.hung_up.wait(5)
    assert sum(bill["completion_tokens"] for bill in server.bills) < 2500


def test_hopeless_exhaustion_is_an_error_with_the_work_so_far(serve):
    server = serve([say("", "length", reasoning_content=TRACE)])
    with pytest.raises(BudgetExhausted, match=r"(?i)reasoning") as caught:
        Agent(model(server), budget=Budget(max_tokens=256, ceiling=2000)).run_sync("Hi")
    assert TRACE in caught.value.result.reasoning
    assert max(map(limit, server.requests)) == 2000 and len(server.requests) <= 6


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


def test_thinking_that_was_cut_before_its_only_tag_is_not_left_in_the_answer(serve):
    server = serve([say("Six sevens are ", "length"), say("42.\n</think>\n\nIt is 42.")])
    _, shown, result = watch(Agent(model(server, provider="vllm"), budget=TIGHT))
    assert (result.output, shown, result.reasoning) == (
        "It is 42.",
        "It is 42.",
        "Six sevens are 42.",
    )


def test_the_allowance_holds_without_a_stream(serve):
    server = serve(Thinker({"q": 20_000}))
    Agent(
        model(server, stream=False), budget=Budget(reasoning_tokens=2000, max_tokens=500)
    ).run_sync("q")
    assert sum(bill["completion_tokens"] for bill in server.bills) < 3100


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


def test_reasoning_that_spends_the_limit_is_retried(serve, stream):
    def starve(body):
        starved = limit(body) < 3000
        return say("", "length", reasoning_content=TRACE) if starved else say(ANSWER)

    server = serve(starve)
    agent = Agent(model(server, stream=stream), budget=Budget(max_tokens=256))
    events, _, result = watch(agent)
    assert (limit(server.requests[0]), result.output) == (256, ANSWER)
    assert "retry" in [event.type for event in events]
    assert result.usage.total_tokens == server.spent()
