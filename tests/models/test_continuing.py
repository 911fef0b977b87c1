"""Each provider's way of going on with a reply that was cut."""

import json

import pytest
from kit import TRACE, causes, model, watch
from wire import Raw, say

from agentloop import Agent, Model

START, REST = "The tides at Saint-Malo rise by", " up to thirteen metres."


def begun(body):
    return body["messages"][-1] if body["messages"][-1]["role"] == "assistant" else None


@pytest.mark.parametrize(
    ("provider", "flag", "echo"), [("kimi", "partial", ""), ("mistral", "prefix", START)]
)
def test_a_hosted_provider_goes_on_with_an_answer(serve, stream, provider, flag, echo):
    server = serve([say(START, "length"), say(echo + REST)])
    _, shown, result = watch(Agent(model(server, provider=provider, stream=stream)))
    assert shown == result.output == START + REST
    assert causes(result) == [("cut_in_answer", "continue")]
    assert begun(server.requests[1]).items() >= {"content": START, flag: True}.items()


@pytest.mark.parametrize("provider", ["kimi", "mistral"])
def test_but_not_with_a_thought(serve, provider):
    server = serve([say("", "length", reasoning_content=TRACE), say(START + REST)])
    assert Agent(model(server, provider=provider)).run_sync("?").output == START + REST
    assert not begun(server.requests[1])


def test_vllm_is_sent_no_prefill_for_a_model_whose_renderer_ignores_it(serve):
    server = serve([say(START, "length"), say(START + REST)])
    result = Agent(Model("openai/gpt-oss-20b", provider="vllm", base_url=server.url)).run_sync("?")
    assert result.output == START + REST and not begun(server.requests[1])


@pytest.mark.parametrize("is_heeded", [True, False])
def test_vllms_rendered_prompt_shows_whether_it_went_on(serve, is_heeded):
    def script(body):
        if not begun(body):
            return say(START, "length") if len(server.requests) == 1 else say(START + REST)
        assert body["return_prompt_text"]
        prompt = f"<|assistant|>{START}" + ("" if is_heeded else "<|end|><|assistant|>")
        message = {"content": REST if is_heeded else "Is there anything else?"}
        reply = {"id": "1", "prompt_text": prompt}
        reply["choices"] = [{"message": message, "finish_reason": "stop"}]
        return Raw(json.dumps(reply).encode())

    server = serve(script)
    assert Agent(model(server, provider="vllm", stream=False)).run_sync("?").output == START + REST


@pytest.mark.parametrize(("ending", "opener"), [("assistant\n<think>\n", ""), ("\n", "<think>\n")])
def test_sglang_is_asked_whether_its_template_opens_the_trace(serve, ending, opener):
    def script(body):
        if "max_tokens" not in body:
            page = {"text": ending} if "tokens" in body else {"tokens": [1, 2, 3]}
            return Raw(json.dumps(page).encode())
        return say(START + REST) if begun(body) else say("", "length", reasoning_content=TRACE)

    server = serve(script, pages={"/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]}})
    assert Agent(model(server, provider="sglang")).run_sync("?").output == START + REST
    assert begun(server.requests.pop())["content"] == opener + TRACE
    server.requests.clear()  # the others are not chat requests, whose types are checked
