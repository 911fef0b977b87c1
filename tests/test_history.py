"""Conversations that come from outside, and go on."""

import json

import pytest
from kit import ANSWER, TRACE, model, round_trip
from openai.types.chat import ChatCompletionMessage
from wire import call, refuse, results, say, use

from agentloop import (
    Agent,
    ConfigError,
    Image,
    Messages,
    ModelError,
)

PARIS = {"city": "Paris"}


def test_a_conversation_goes_on_from_its_messages(serve, weather):
    server = serve(round_trip)
    agent = Agent(model(server), instructions="Be brief.", tools=[weather])
    agent.run_sync("And tomorrow?", history=agent.run_sync("Paris?").messages)
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "user"]


def test_messages_survive_json(serve, weather):
    signed = call("get_weather", PARIS, extra_content={"google": {"thought_signature": "QQ"}})
    server = serve([use(signed, reasoning=TRACE), say(ANSWER)])
    agent = Agent(model(server), tools=[weather])
    messages = agent.run_sync(["Look", Image("https://example.org/a.png")]).messages
    assert Messages.from_json(messages.to_json()) == messages
    for history in (messages, json.loads(messages.to_json())):
        agent.run_sync("More", history=history)
    assert server.requests[-1] == server.requests[-2]
    assert server.requests[-1]["messages"][1]["reasoning"] == TRACE


def test_foreign_history_is_made_sound(serve):
    asked = {"role": "assistant", "content": None, "tool_calls": [call("f", id="call_0")]}
    history = [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        ChatCompletionMessage(**asked),
        {"role": "tool", "tool_call_id": "call_0", "content": "one"},
        asked,
    ]
    server = serve([say(ANSWER)])
    Agent(model(server), instructions="Be brief.").run_sync("?", history=history)
    assert server.requests[0]["messages"][0] == {
        "role": "system",
        "content": "Be brief.\n\nBe kind.",
    }
    assert results(server.requests[0]) == ["one", "Error: no result was recorded for this call."]


def test_reasoning_goes_back_only_to_its_own_endpoint(serve):
    first = Agent(model(serve([say(ANSWER, reasoning=TRACE)]))).run_sync("?")
    other = serve([say(ANSWER)])
    Agent(model(other)).run_sync("?", history=first.messages)
    assert TRACE not in json.dumps(other.requests)


def test_an_errors_messages_are_valid_history(serve, weather):
    server = serve([use(call("get_weather", PARIS)), refuse(400, "No."), say(ANSWER)])
    agent = Agent(model(server), tools=[weather])
    with pytest.raises(ModelError) as caught:
        agent.run_sync("?")
    assert (caught.value.result.status, caught.value.result.output) == ("failed", None)
    assert agent.run_sync("Again", history=caught.value.result.messages).output == ANSWER


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"role": "user", "text": "Hello"}, "'text'"),
        ({"role": "assistant", "content": "", "function_call": {"name": "f"}}, "function_call"),
        ({"role": "user", "parts": [{"text": "Hello"}]}, "no 'type'"),
        ({"role": "assistant", "content": [{"type": "tool_use", "id": "1"}]}, "tool_use"),
        ({"type": "web_search_call", "id": "1"}, "web_search_call"),
        ({"role": "assistant", "tool_calls": [{"name": "f", "args": {"x": 1}}]}, "args"),
        ({"role": "user", "content": 0}, "int"),
    ],
)
def test_history_that_cannot_be_read_is_refused(serve, item, cause):
    server = serve([say(ANSWER)])
    with pytest.raises(ConfigError, match=rf"history\[0\].*{cause}"):
        Agent(model(server)).run_sync("?", history=[item])
    assert server.requests == []


def test_history_in_the_responses_form(serve):
    server = serve([say(ANSWER)])
    history = [
        {"role": "user", "content": "Paris?"},
        {"type": "function_call", "call_id": "c", "name": "get_weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "18 C"},
    ]
    Agent(model(server)).run_sync("?", history=history)
    assert results(server.requests[0]) == ["18 C"]
