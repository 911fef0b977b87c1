"""How requests travel: headers, TLS, proxies and a user's own client."""

import asyncio
import os
import ssl

import openai
import pytest
import trustme
from kit import ANSWER, free_port, model, python
from wire import Server, say

from agentloop import Agent, ConfigError, Model, ModelError

ASK = "import agentloop as a; print(a.Agent(a.Model('m', base_url={!r})).run_sync('?').output)"


def test_a_users_header_replaces_ours_in_any_letter_case(serve):
    server = serve([say(ANSWER)])
    Agent(model(server, headers={"AUTHORIZATION": "Basic abc", "X-Team": "7"})).run_sync("?")
    sent = server.headers[0]
    assert (sent.get_all("Authorization"), sent["X-Team"]) == (["Basic abc"], "7")


@pytest.mark.parametrize("headers", [{"X": "a\r\nY: b"}, {"X": "é"}, {"X": 1}, {"X Y": "1"}])
def test_a_header_that_http_cannot_carry_is_refused(headers):
    with pytest.raises(ConfigError, match="header"):
        Model("m", base_url="http://127.0.0.1:1/v1", headers=headers)


def test_openais_billing_headers_go_with_its_key(serve, monkeypatch):
    server = serve([say(ANSWER)])
    given = {"BASE_URL": server.url, "API_KEY": "sk-1", "ORG_ID": "org", "PROJECT_ID": "project"}
    for name, value in given.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    Agent("m").run_sync("?")
    sent = server.headers[0]
    assert (sent["OpenAI-Organization"], sent["OpenAI-Project"]) == ("org", "project")


@pytest.mark.parametrize("http", [None, "DefaultAsyncHttpxClient", "DefaultAioHttpClient"])
def test_a_server_that_is_not_there_is_named_at_once(http):
    url = f"http://127.0.0.1:{free_port()}/v1"

    async def ask():
        if not http:
            return await Agent(Model("m", base_url=url)).run("?")
        carrier = getattr(openai, http)()
        async with openai.AsyncOpenAI(base_url=url, api_key="k", http_client=carrier) as client:
            return await Agent(Model("m", client=client)).run("?")

    with pytest.raises(ModelError, match="Could not connect") as raised:
        asyncio.run(ask())
    assert (raised.value.result.recoveries, raised.value.result.usage.total_tokens) == ([], 0)


def test_a_certificate_is_checked_against_the_trusted_ones(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Server([say(ANSWER)])
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url.replace("http:", "https:")
    with server:
        with pytest.raises(ModelError, match=r"Could not connect.*certificate"):
            Agent(Model("m", base_url=url)).run_sync("?")
        assert server.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert python("-c", ASK.format(url)).stdout.strip() == ANSWER


def test_a_proxy_carries_all_but_loopback(serve, monkeypatch):
    proxy, direct = serve([say("By proxy.")]), serve([say("Direct.")])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    assert python("-c", ASK.format("http://model.invalid/v1")).stdout.strip() == "By proxy."
    assert python("-c", ASK.format(direct.url)).stdout.strip() == "Direct."


@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "answered 501: the proxy"), ("socks5", "only HTTP proxies")]
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(serve, scheme, cause):
    address = f"{scheme}://me:hunter22@127.0.0.1:{serve([]).server_port}"
    unset = dict.fromkeys(["no_proxy", "NO_PROXY"], "")
    done = python(
        "-c", ASK.format("https://model.invalid/v1"), env={**unset, "https_proxy": address}
    )
    assert cause in done.stderr.splitlines()[-1] and "hunter22" not in done.stderr


def test_a_users_client_gets_the_models_headers_and_leaks_no_sdk_error(serve):
    async def no_key():
        raise openai.OpenAIError("the vault is sealed")

    async def ask(key, how):
        async with openai.AsyncOpenAI(base_url=server.url, api_key=key) as client:
            return await how(Model("m", client=client, headers={"X-Team": "7"}))

    server = serve([say(ANSWER)])
    asyncio.run(ask("k", lambda model: model.complete("?")))
    assert server.headers[0]["X-Team"] == "7"
    for how in (Model.list_models, lambda model: model.complete("?")):
        with pytest.raises(ModelError, match="the vault is sealed"):
            asyncio.run(ask(no_key, how))
