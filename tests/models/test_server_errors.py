"""Refusals and faults: what is learned, retried or given up."""

import asyncio
import gzip
import json

import pytest
from kit import ANSWER, TRACE, causes, model, round_trip, watch
from wire import Deltas, Raw, call, limit, refuse, results, say, use

from agentloop import Agent, AgentError, Model, ModelError

PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'


PARIS = {"city": "Paris"}


def roles(body):
    return [message["role"] for message in body["messages"]]


def unexplained_turn(body):
    return any("tool_calls" in m and "reasoning_content" not in m for m in body["messages"])


REFUSALS = {
    "reasoning-missing": (unexplained_turn, 400, "The reasoning_content in the thinking mode must be passed back to the API."),
    "forcing-while-thinking": (lambda b: "tool_choice" in b, 400, "tool_choice 'specified' is incompatible with thinking enabled"),
    "named-choice": (lambda b: isinstance(b.get("tool_choice"), dict), 400, "Invalid tool_choice type: 'object'."),
    "streaming": (lambda b: b.get("stream"), 400, "Your organization must be verified to stream this model. unsupported_value"),
    "effort-value": (lambda b: b.get("reasoning_effort") == "xhigh", 400, "reasoning_effort does not support 'xhigh'. Supported values are: 'low' and 'high'."),
    "effort-at-all": (lambda b: "reasoning_effort" in b, 400, "Unrecognized request argument supplied: reasoning_effort"),
    "system-role": (lambda b: "system" in roles(b), 400, "Unsupported value: 'messages[0].role' does not support 'system' with this model."),
    "limit-size": (lambda b: limit(b) > 16384, 400, "max_tokens is too large: 32768. This model supports at most 16384 completion tokens."),
    "credit": (lambda b: limit(b) > 1500, 402, "This request requires more credits, or fewer max_tokens. You requested up to 32768 tokens, but can only afford 1500."),
    "rate-quota": (lambda b: limit(b) > 5900, 413, "Request too large for model `m-20b` on tokens per minute (TPM): Limit 6000, Requested 32900, please reduce your message size."),
    "limit-over-window": (lambda b: limit(b) > 8000, 400, "max_tokens=32768 cannot be greater than max_model_len=max_total_tokens=8,000."),
}  # fmt: skip


def events(*chunks):
    return Raw(
        "".join(f"data: {json.dumps(c)}\n\n" for c in chunks).encode(),
        content_type="text/event-stream",
    )


@pytest.mark.parametrize(
    ("offends", "message"),
    [
        (
            lambda body: "max_tokens" in body,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
        ),
        (
            lambda body: (limit(body) or 0) > 2048,
            "Invalid max_tokens value, the valid range of max_tokens is [1, 2048]",
        ),
        (
            lambda body: any("reasoning_content" in m for m in body["messages"]),
            "'messages.1': for 'role:assistant' property 'reasoning_content' is unsupported",
        ),
        (lambda body: "stream_options" in body, "Unknown parameter: 'stream_options'."),
    ],
    ids=["limit-name", "limit-size", "reasoning-sent-back", "stream-options"],
)
def test_a_refused_setting_is_learned_once(serve, weather, offends, message):
    def picky(body):
        if offends(body):
            return refuse(400, message)
        return (
            say(ANSWER)
            if results(body)
            else use(call("get_weather", PARIS), reasoning_content=TRACE)
        )

    server = serve(picky)
    agent = Agent(model(server), tools=[weather])
    assert [agent.run_sync("?").output for _ in range(2)] == [ANSWER] * 2
    assert sum(map(offends, server.requests)) <= 1


def test_an_effort_that_the_model_lacks_becomes_its_nearest(serve):
    info = {"data": [{"model_name": "m", "model_info": {"reasoning_efforts": ["low", "high"]}}]}
    server = serve([say(ANSWER)], pages={"/v1/model/info": info})
    Agent(model(server, provider="nebul"), reasoning_effort="xhigh").run_sync("?")
    assert server.requests[0]["reasoning_effort"] == "high"


@pytest.mark.parametrize("end", ["eof", "reset", "stall"])
def test_a_broken_stream_is_retried(serve, end):
    server = serve([Deltas([{"content": "It is 1"}], end=end), say(ANSWER)])
    _, shown, result = watch(Agent(model(server, timeout=1)))
    assert (result.output, shown) == (ANSWER, ANSWER)


def test_a_retry_waits_as_told_and_repeats_no_tool(serve, weather):
    busy = refuse(429, "Slow down", {"Retry-After": "2"})
    server = serve([use(call("get_weather", PARIS)), busy, refuse(503, "Busy"), say(ANSWER)])
    assert Agent(model(server), tools=[weather]).run_sync("?").output == ANSWER
    assert weather.asked == ["Paris"] and server.times[2] - server.times[1] >= 2


def test_an_empty_account_is_not_retried(serve):
    server = serve([refuse(429, "You exceeded your current quota", code="insufficient_quota")])
    with pytest.raises(ModelError, match="quota"):
        Agent(model(server)).run_sync("?")
    assert len(server.requests) == 1


def test_a_web_page_in_place_of_a_reply_names_the_url(serve):
    server = serve([Raw(b"<!doctype html><title>Sign in</title>", content_type="text/html")])
    with pytest.raises(AgentError, match=r"127\.0\.0\.1"):
        Agent(model(server)).run_sync("?")


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_is_learned_once(serve, weather, name):
    offends, status, message = REFUSALS[name]
    server = serve(lambda body: refuse(status, message) if offends(body) else round_trip(body))
    agent = Agent(
        model(server),
        instructions="Be brief.",
        tools=[weather],
        tool_choice=weather,
        reasoning_effort="xhigh",
    )
    assert [agent.run_sync("?").output for _ in range(2)] == [ANSWER] * 2
    assert sum(bool(offends(body)) for body in server.requests) == 1


def test_runs_that_are_refused_together_all_recover(serve):
    offends, status, message = REFUSALS["limit-size"]
    agent = Agent(
        model(serve(lambda body: refuse(status, message) if offends(body) else say(ANSWER)))
    )

    async def together():
        return await asyncio.gather(*(agent.run("?") for _ in range(10)))

    assert {result.output for result in asyncio.run(together())} == {ANSWER}


@pytest.mark.parametrize(
    "fault",
    [
        events(
            {"choices": [{"delta": {"content": "It is"}}]}, {"error": {"message": "overloaded"}}
        ),
        Raw(b'{"error": {"message": "upstream", "code": 502}}'),
        Raw(b'data: {"choices": [{"delta": {"content": "It"}}]}\n\ndata: [DONE]\n\n'),
        Raw(
            b'data: {"choices": [{"del\n\ndata: {"choices": [{"finish_reason": "stop", "delta": {"content": "x"}}]}\n\n'
        ),
        Deltas([{"content": "It is"}], "network_error"),
        Raw(b""),
    ],
    ids=["error-frame", "error-body", "done-only", "lost-frame", "error-finish", "empty"],
)
def test_a_fault_after_200_is_retried(serve, fault):
    result = Agent(model(serve([fault, say(ANSWER)]))).run_sync("?")
    assert (result.output, causes(result)) == (ANSWER, [("transport", "retry")])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Raw(b'{"a":' * 5000), "nested too deeply"),
        (Raw(b"data: " + b"x" * 20_000_000), "too large"),
        (
            Raw(gzip.compress(b"{" + b" " * 100_000_000, 1), headers={"Content-Encoding": "gzip"}),
            "too large",
        ),
        (Raw(b"x" * 20_000_000, 400), "answered 400"),
        (Raw(b'{"choices": [{"message": {"content": 7}}]}'), "unexpected shape"),
        (Raw(b'{"hello": 1}'), "not a chat completion"),
        (say("Half an", "content_filter"), "declined"),
        (refuse(429, "Busy", {"Retry-After": "86400"}), "86,400 seconds"),
    ],
    ids=[
        "deep",
        "long-line",
        "compressed",
        "long-error",
        "shape",
        "other-json",
        "filtered",
        "long-wait",
    ],
)
def test_a_bad_reply_names_the_url_and_the_cause(serve, reply, cause):
    server = serve([reply])
    with pytest.raises(ModelError, match=cause) as caught:
        Agent(model(server, retries=int("86" in cause))).run_sync("?")
    assert server.url in str(caught.value) and len(str(caught.value)) < 1500


def test_a_fallback_takes_over_for_the_rest_of_the_run(serve, weather):
    first = serve([use(call("get_weather", PARIS), reasoning=TRACE), refuse(401, "Expired")])
    second = serve([use(call("get_weather", {"city": "Rome"})), say(ANSWER)])
    result = Agent(model(first, fallback=model(second)), tools=[weather]).run_sync("?")
    assert (result.output, weather.asked) == (ANSWER, ["Paris", "Rome"])
    assert causes(result) == [("model_failed", "fall_back")] and TRACE not in json.dumps(
        second.requests
    )


@pytest.mark.parametrize(
    "error",
    [
        refuse(500, "stream error: unexpected EOF"),
        refuse(500, "Out of memory for max_tokens; reduce load (GPU 0 has 23 GiB)"),
        refuse(400, "Invalid schema for function 'store'", type="invalid_request_error"),
        refuse(400, "max_tokens is out of range, for reasons that no lower limit mends"),
    ],
)
def test_an_unrelated_error_leaves_the_model_as_it_was(serve, error):
    server = serve([error])
    agent = Agent(model(server, provider="openai", retries=0))
    for _ in range(2):
        start = len(server.requests)
        with pytest.raises(ModelError):
            agent.run_sync("?")
    assert server.requests[start] == server.requests[0]


def test_no_part_of_a_key_survives_in_a_long_error(serve):
    key = "sk-" + "k" * 48
    server = serve([refuse(400, "x" * 460 + key + "y" * 2000)])
    with pytest.raises(ModelError) as caught:
        Agent(Model("m", base_url=server.url, api_key=key)).run_sync("?")
    assert "sk-k" not in str(caught.value)


def test_a_lesson_that_helped_outlasts_an_unrelated_error(serve):
    _, status, message = REFUSALS["limit-size"]
    server = serve([refuse(status, message), refuse(400, "Flagged"), say(ANSWER)])
    agent = Agent(model(server))
    with pytest.raises(ModelError, match="Flagged"):
        agent.run_sync("?")
    assert agent.run_sync("?").output == ANSWER and limit(server.requests[2]) == 16384
