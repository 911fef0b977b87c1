"""Keeping the conversation inside the context window."""

import json
from itertools import count, pairwise

import pytest
from actors import lookup, researcher
from kit import ANSWER, TRACE, causes, model, watch
from thinker import Thinker, prose
from wire import call, limit, offered, refuse, results, say, use

from agentloop import Agent, Budget, ModelError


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


def test_a_high_estimate_of_a_long_prompt_does_not_starve_the_reply(serve):
    thinker = Thinker({"q": 1000})
    result = Agent(model(serve(thinker), context_window=16_000)).run_sync(
        "q " + prose(12_000, "doc")
    )
    assert (result.output, causes(result)) == (
        thinker.answer,
        [("cut_in_reasoning", "raise_limit")],
    )


def test_a_silent_output_cap_or_a_fallback_does_not_shrink_the_window(serve):
    thoughtful = [use(call("lookup", {"topic": t}), reasoning=prose(1500, t)) for t in "abc"]
    first = serve([*thoughtful, say("", "length", tokens=1501, reasoning=TRACE), refuse(401, "No")])
    second = serve([say(ANSWER)])
    Agent(model(first, context_window=128_000, fallback=model(second)), tools=[lookup]).run_sync(
        "Go"
    )
    assert [results(body) for body in second.requests] == [[lookup(topic) for topic in "abc"]]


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


@pytest.mark.parametrize("told", [True, False], ids=["window-given", "window-learned"])
def test_a_long_run_fits_a_small_window(serve, told):
    window, refusals, steps = 8000, [], count()

    def script(body):
        prompt, asked = server.prompt_tokens(body), limit(body) or 0
        if prompt + asked > window:
            refusals.append(prompt)
            return refuse(
                400,
                f"This model's maximum context length is {window} tokens. However, you requested "
                f"{prompt + asked} tokens ({prompt} in the messages, {asked} in the completion).",
            )
        if not offered(body):
            return say("A summary of the notes so far.")
        step = next(steps)
        return use(call("lookup", {"topic": f"t{step}"})) if step < 40 else say(ANSWER)

    server = serve(script)
    agent = Agent(
        model(server, context_window=window if told else None),
        instructions="KEEP-RULES",
        tools=[lookup],
        budget=Budget(steps=100),
    )
    result = agent.run_sync("KEEP-TASK")
    last = json.dumps(server.requests[-1]["messages"])
    assert (result.output, result.status) == (ANSWER, "completed")
    assert "KEEP-RULES" in last and "KEEP-TASK" in last and lookup("t39") in last
    assert len(refusals) <= (0 if told else 2)
