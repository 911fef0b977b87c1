"""The OpenAI SDK's path keeps the promises of the direct one."""

import asyncio
import os
import socket
import threading
from contextlib import suppress

import openai
import pytest
import tenacity
from kit import ANSWER, causes, model, python, round_trip
from wire import Raw, refuse, say

from agentloop import Agent, Model, ModelError

KEY = "sk-for-openai-12345"


@pytest.fixture(params=["named", "bare", "client", "aiohttp client"])
def ask(request, monkeypatch):
    """Runs an agent on the server at a URL, by one of the ways that the SDK carries."""

    async def run(url, **options):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        if "client" not in request.param:
            name = "openai:gpt-5" if request.param == "named" else "gpt-5"
            return await Agent(Model(name, api="chat", retries=0), **options).run("Paris?")
        carrier = openai.DefaultAioHttpClient() if "aiohttp" in request.param else None
        async with openai.AsyncOpenAI(http_client=carrier) as client:
            chosen = Model("openai:gpt-5", client=client, api="chat", retries=0)
            return await Agent(chosen, **options).run("Paris?")

    return lambda url, **options: asyncio.run(run(url, **options))


def test_the_sdk_carries_it_with_its_own_settings(serve, ask, weather, monkeypatch):
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-7")
    server = serve(round_trip)
    assert ask(server.url, tools=[weather]).output == ANSWER
    sent = server.headers[0]
    assert sent["User-Agent"].startswith("AsyncOpenAI") and server.requests[0]["model"] == "gpt-5"
    assert (sent["OpenAI-Project"], sent["Authorization"]) == ("proj-7", f"Bearer {KEY}")


def test_it_follows_no_redirect(serve, ask):
    elsewhere = serve([say(ANSWER)])
    moved = Raw(b"", 307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    with pytest.raises(ModelError, match="Redirects are not followed"):
        ask(serve([moved]).url)
    assert elsewhere.requests == []


def test_it_quotes_no_key_and_leaves_retries_to_the_loop(serve, ask):
    server = serve([refuse(500, f"Bad key {KEY}")])
    with pytest.raises(ModelError, match=r"Bad key \[key\]"):
        ask(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "cause"), [(200, "too large"), (400, "answered 400")])
def test_an_endless_body_is_given_up(ask, status, cause):
    def pour(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, suppress(OSError):
                    is_post = client.recv(65_536).startswith(b"POST")
                    client.sendall(b"HTTP/1.1 %d X\r\n\r\n[" % (status if is_post else 404))
                    while is_post:
                        client.sendall(b" " * 65_536)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=pour, args=[listener], daemon=True).start()
        with pytest.raises(ModelError, match=cause):
            ask(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")


@pytest.mark.parametrize("key", [None, "their-own-key"])
def test_openais_settings_go_to_no_other_server(serve, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "PRIVATE")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: PRIVATE\nAuthorization: PRIVATE")
    server = serve([say(ANSWER)])
    Agent(Model("openai:m", api="chat", base_url=server.url, api_key=key)).run_sync("?")
    assert "PRIVATE" not in str(server.headers[0])
    assert server.headers[0]["Authorization"] == (key and f"Bearer {key}")


def test_a_proxy_carries_all_but_loopback(serve, monkeypatch):
    proxy, direct = serve([say("By proxy.")]), serve([say("Direct.")])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    program = "import agentloop; print(agentloop.Agent('m').run_sync('?').output)"
    for url, said in (("http://model.invalid/v1", "By proxy.\n"), (direct.url, "Direct.\n")):
        assert python("-c", program, env={"OPENAI_BASE_URL": url}).stdout == said


def test_a_users_wait_strategy_is_asked_before_each_retry(serve):
    asked = []

    def note(tries):
        asked.append((tries.attempt_number, "answered 503" in str(tries.outcome.exception())))
        return 0

    server = serve([refuse(503, "Busy"), refuse(503, "Busy"), say(ANSWER)])
    backoff = tenacity.wait_combine(note, tenacity.wait_fixed(0.01))
    result = Agent(model(server, backoff=backoff)).run_sync("?")
    assert causes(result) == [("transport", "retry")] * 2 and asked == [(1, True), (2, True)]
