"""Finding a server, its key and its catalogue."""

import json

import pytest
from kit import ANSWER, TRACE, cli, model, round_trip
from wire import Raw, call, limit, offered, refuse, results, say, use

from agentloop import Agent, Model, ModelError
from agentloop.models import Dialect, Provider, register

PARIS = {"city": "Paris"}


def test_one_providers_key_never_goes_to_another(serve, weather, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    server = serve(round_trip)
    Agent(Model("m", base_url=server.url), tools=[weather]).run_sync("?")
    assert "sk-for-openai-only" not in json.dumps([dict(sent) for sent in server.headers])


def test_a_provider_can_be_added(serve, monkeypatch):
    server = serve([say(ANSWER)])
    register(Provider("acme", server.url, "ACME_KEY", Dialect(limit_field="max_completion_tokens")))
    for name, value in {
        "ACME_KEY": "acme-key\n",
        "OPENAI_ORG_ID": "org-x",
        "OPENAI_CUSTOM_HEADERS": "X-Key: k",
    }.items():
        monkeypatch.setenv(name, value)
    Agent("acme:big:8b").run_sync("?")
    assert server.requests[0]["model"] == "big:8b" and "max_completion_tokens" in server.requests[0]
    assert server.headers[0]["Authorization"] == "Bearer acme-key"
    assert not {"X-Key", "OpenAI-Organization"} & set(server.headers[0])


def test_a_bare_name_uses_the_openai_variables(serve, monkeypatch):
    server, elsewhere = serve([say(ANSWER)]), serve([say(ANSWER)])
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-bare")
    Agent("qwen3:8b").run_sync("?")
    Agent(Model("m", provider="openai", api="chat", base_url=elsewhere.url)).run_sync("?")
    assert [s.headers[0]["Authorization"] for s in (server, elsewhere)] == ["Bearer sk-bare", None]


def test_a_redirect_is_not_followed(serve):
    elsewhere = serve([say(ANSWER)])
    moved = Raw(b"", 307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    with pytest.raises(ModelError, match="Redirects are not followed"):
        Agent(model(serve([moved]))).run_sync("?")
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("provider", "path", "page"),
    [
        ("vllm", "/v1/models", {"data": [{"id": "m", "max_model_len": 5000}]}),
        (
            "llama.cpp",
            "/v1/models",
            {"data": [{"id": "x", "owned_by": "llamacpp", "meta": {"n_ctx": 5000}}]},
        ),
        ("ollama", "/api/ps", {"models": [{"name": "m:latest", "context_length": 5000}]}),
        (
            "colabhive",
            "/api/builder/v1/inference/models",
            {"models": [{"model_name": "m", "context_length": 5000}]},
        ),
    ],
)
def test_a_catalogue_gives_the_window(serve, provider, path, page):
    server = serve([say(ANSWER)], pages={path: page})
    Agent(model(server, provider=provider)).run_sync("?")
    assert 4500 < limit(server.requests[0]) < 5000


@pytest.mark.parametrize(
    "page",
    [[1, None], {"data": 7}, {"data": [{"id": "m", "meta": 3, "n_ctx": "x"}]}, Raw(b"<html>")],
)
def test_a_strange_catalogue_stops_nothing(serve, page):
    server = serve([say(ANSWER)], pages={"/v1/models": page})
    assert Agent(model(server, provider="vllm")).run_sync("?").output == ANSWER


def test_the_models_command(serve):
    info = {
        "model_name": "glm\x1b[2J",
        "model_info": {"max_input_tokens": 9000, "reasoning_efforts": ["low"]},
    }
    server = serve([], pages={"/v1/model/info": {"data": [info]}})
    assert (
        cli("models", "nebul", "--base-url", server.url).stdout
        == "glm\\x1b[2J  context 9,000 · efforts low\n"
    )


def test_doctor_on_a_healthy_server_and_a_refused_key(serve):
    def healthy(body):
        if limit(body) < 20:
            return say("", "length", reasoning=TRACE)
        named = body.get("tool_choice")
        name = named["function"]["name"] if isinstance(named, dict) else "get_weather"
        reply = (
            use(call(name, PARIS), reasoning=TRACE)
            if offered(body) and not results(body)
            else say("12, or 23", reasoning=TRACE)
        )
        reply.pace = 0.005
        return reply

    done = cli("doctor", "--context-window", "9000", server=serve(healthy))
    assert done.returncode == 0 and [
        line[6:18] for line in done.stdout.splitlines() if line.startswith("note")
    ] == ["continuation"]
    refused = cli(
        "doctor",
        "--key-variable",
        "K",
        server=serve([refuse(401, "Bad key sk-1234")]),
        env={"K": "sk-1234"},
    )
    assert (
        refused.returncode == 1
        and "Check the API key" in refused.stdout
        and "sk-1234" not in refused.stdout
    )


def test_openrouters_catalogue_gives_efforts_and_the_dearest_price(serve):
    pricing = {"prompt": "0.000001", "completion": "0.000004"}
    row = {
        "id": "m",
        "reasoning": {"supported_efforts": ["high", "low"], "mandatory": True},
        "pricing": pricing | {"overrides": [{"prompt": "0.000002"}]},
    }
    server = serve([say(ANSWER)], pages={"/v1/models": {"data": [row]}})
    agent = Agent(model(server, provider="openrouter"), reasoning_effort="max")
    usage = agent.run_sync("?").usage
    assert server.requests[0]["reasoning_effort"] == "high"
    assert usage.cost == pytest.approx((usage.input_tokens * 2 + usage.output_tokens * 4) / 1e6)
