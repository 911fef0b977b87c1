"""What is written to each API, and read from it."""

import asyncio
import json

import pytest
from kit import ANSWER, ROOT, TRACE, model
from wire import HEAD, Deltas, Raw, call, limit, results, say, use

from agentloop import Agent, Budget, Image

DATA = ROOT / "tests/data"


PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'


def llama(name):
    path = next((DATA / "llama-server").glob(f"{name}.response.*"))
    kind = "text/event-stream" if path.suffix == ".sse" else "application/json"
    return Raw(path.read_bytes(), content_type=kind)


PARIS = {"city": "Paris"}


def roles(body):
    return [message["role"] for message in body["messages"]]


def test_responses_round_trip(serve, weather):
    server = serve([llama("tools-responses-call-stream"), llama("think-responses-stream")])
    result = Agent(
        model(server, api="responses"), tools=[weather], reasoning_effort="low"
    ).run_sync("?")
    made, answered = (i for i in server.requests[1]["input"] if "call_id" in i)
    assert (made["type"], answered["type"]) == ("function_call", "function_call_output")
    assert made["call_id"] == answered["call_id"] and weather.asked == ["Paris"]
    assert server.requests[0]["reasoning"]["effort"] == "low"
    assert "12" in result.output and result.reasoning


def test_responses_cut_off_but_labelled_completed(serve):
    server = serve([llama("think-responses-starved"), llama("think-responses")])
    agent = Agent(model(server, api="responses", stream=False), budget=Budget(max_tokens=8))
    assert "12" in agent.run_sync("?").output and limit(server.requests[1]) > 8


@pytest.mark.parametrize(
    "marks",
    [
        [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}],
        [{"id": "a"}, {"id": "b"}],
        [{"index": 0, "id": "same"}, {"index": 1, "id": "same"}],
        [{"index": 0}, {"index": 1}],
    ],
    ids=["index-repeated", "index-absent", "id-repeated", "id-absent"],
)
def test_parallel_calls_stay_apart(serve, weather, marks):
    functions = [{"name": "get_weather", "arguments": city} for city in (PARIS, ROME)]
    deltas = [{"tool_calls": [{**m, "function": f}]} for m, f in zip(marks, functions, strict=True)]
    Agent(model(serve([Deltas(deltas, "stop"), say(ANSWER)])), tools=[weather]).run_sync("?")
    assert sorted(weather.asked) == ["Paris", "Rome"]


def test_loosely_encoded_arguments(serve):
    def clock() -> str:
        return "noon"

    def total(numbers: list[int], label: str) -> str:
        return f"{label}={sum(numbers)}"

    doubled = {"numbers": "[3, 4]", "label": "[3, 4]"}
    server = serve([use(call("clock", ""), call("total", doubled)), say(ANSWER)])
    Agent(model(server), tools=[clock, total]).run_sync("?")
    assert results(server.requests[1]) == ["noon", "[3, 4]=7"]


def test_a_signature_on_a_call_goes_back(serve, weather, stream):
    signed = {"google": {"thought_signature": "QUJD"}}
    server = serve([use(call("get_weather", PARIS, extra_content=signed)), say(ANSWER)])
    Agent(model(server, stream=stream), tools=[weather]).run_sync("?")
    assert server.requests[1]["messages"][-2]["tool_calls"][0]["extra_content"] == signed


def test_leaving_a_stream_hangs_up(serve):
    endless = say("word " * 5000)
    endless.pace = 0.005
    server = serve([endless])

    async def peek():
        async with Agent(model(server)).stream("?") as run:
            async for event in run:
                if event.type == "text":
                    break
        return await asyncio.to_thread(server.hung_up.wait, 5)

    assert asyncio.run(peek())


def test_images_in_a_prompt_and_in_results(serve):
    def look() -> Image:
        return Image.from_bytes(b"x", "image/png")

    server = serve([use(call("look"), call("look")), say(ANSWER)])
    Agent(model(server), tools=[look]).run_sync(["What?", Image("https://example.org/a.png")])
    sent = server.requests[1]["messages"]
    assert roles(server.requests[1]) == ["user", "assistant", "tool", "tool", "user"]
    assert [
        [part["type"] for part in m["content"]].count("image_url") for m in (sent[0], sent[-1])
    ] == [1, 2]


def test_inline_thinking_goes_back_inline(serve, weather):
    first = say(
        f"<thinking>{TRACE}</thinking>", "tool_calls", tool_calls=[call("get_weather", PARIS)]
    )
    server = serve([first, say(ANSWER)])
    Agent(model(server), tools=[weather]).run_sync("?")
    assert server.requests[1]["messages"][1]["content"].startswith(
        f"<thinking>\n{TRACE}\n</thinking>"
    )


def test_streamed_reasoning_details_go_back_whole(serve, weather):
    parts = [{"text": "a", "signature": ""}, {"text": "b"}, {"signature": "SIG"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **p}]} for p in parts]
    deltas.append({"tool_calls": [call("get_weather", PARIS, id="c")]})
    server = serve([Deltas(deltas, "tool_calls"), say(ANSWER)])
    assert Agent(model(server), tools=[weather]).run_sync("?").reasoning == "ab"
    (detail,) = server.requests[1]["messages"][1]["reasoning_details"]
    assert (detail["text"], detail["signature"]) == ("ab", "SIG")


def test_responses_items_are_replayed_in_order(serve, weather):
    def response(*output, status="completed"):
        return Raw(json.dumps({**HEAD, "status": status, "output": output}).encode())

    def said(text, **more):
        return {
            "type": "message",
            "role": "assistant",
            "id": "msg",
            "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
            **more,
        }

    thought = {
        "type": "reasoning",
        "id": "rs",
        "summary": [{"type": "summary_text", "text": TRACE}],
        "encrypted_content": "E",
    }
    made = {
        "type": "function_call",
        "id": "fc",
        "call_id": "c",
        "name": "get_weather",
        "arguments": json.dumps(PARIS),
    }
    commentary = said("Checking.", phase="commentary")
    server = serve(
        [
            response(thought, status="incomplete"),
            response(thought, commentary, made),
            response(said(ANSWER)),
        ]
    )
    agent = Agent(model(server, provider="openai"), tools=[weather], budget=Budget(max_tokens=50))
    assert agent.run_sync("?").output == ANSWER
    assert server.requests[2]["input"][1:4] == [thought, commentary, made]
    assert server.requests[2]["store"] is False and limit(server.requests[1]) > 50


@pytest.mark.parametrize(
    ("parts", "cities"),
    [
        ([("a", True, '{"city": '), ("", False, '"P"}'), ("a", True, '{"city": "P"}')], "P"),
        ([("a", True, "{}"), ("", False, '{"city": "P"}')], "P"),
        (
            [
                ("a", True, '{"city": '),
                ("b", True, '{"city": '),
                ("a", False, '"P"}'),
                ("b", False, '"Q"}'),
            ],
            "PQ",
        ),
    ],
    ids=["sent-again", "placeholder", "interleaved"],
)
def test_calls_that_share_an_index(serve, weather, parts, cities):
    deltas = [
        {
            "tool_calls": [
                {
                    "index": 0,
                    "id": id,
                    "function": {"name": "get_weather" * named, "arguments": text},
                }
            ]
        }
        for id, named, text in parts
    ]
    Agent(model(serve([Deltas(deltas, "tool_calls"), say(ANSWER)])), tools=[weather]).run_sync("?")
    assert sorted(weather.asked) == list(cities)


def test_commentary_is_not_the_answer(serve):
    said = [
        {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for phase, text in (("commentary", "Working on it."), ("final_answer", "42"))
    ]
    result = Agent(
        model(serve([Raw(json.dumps({"output": said}).encode())]), api="responses")
    ).run_sync("?")
    assert (result.output, result.reasoning) == ("42", "Working on it.")
