"""What leaves a tool's errors and results before a model, a journal or a span sees them."""

import gc

import pytest
from kit import ANSWER
from wire import call, results, say, use

import agentloop
from agentloop import Agent, AgentError, Hooks, Model, SQLiteJournal, ToolError
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call

KEY = "sk-proj-81b2c7d0e4f95a36"


def told(value, **options):
    def look() -> str:
        if isinstance(value, Exception):
            raise value
        return value

    agent = Agent(ScriptedModel(scripted_call("look"), "ok"), tools=[look], **options)
    return agent.run_sync("?").steps[0].results[0].content


@pytest.mark.parametrize("kind", [OSError, ToolError])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("amqp://guest:hunter2@queue/jobs is down", "amqp://[secret]@queue/jobs is down"),
        ("redis://:p@ss:hunter2@cache", "redis://[secret]@cache"),
        ("https://hunter2@git.example/x", "https://[secret]@git.example/x"),
        ("GET https://a.example/?q=1&api_key=hunter2&p=2", "?q=1&api_key=[secret]&p=2"),
        ("amqp://app:Zx9/k2'm+q@db down", "amqp://[secret]@db down"),
        ("https://a.example?to=bob@b.example", "https://a.example?to=bob@b.example"),
        ("http://host:8080/users/@bob", "http://host:8080/users/@bob"),
        ("bad login 'hunter2 / x'", "bad login '[secret]'"),
        ("sent hunter2%20%2F%20x", "sent [secret]"),
        ("mail ann@example.org about /srv/keys", "mail ann@example.org about /srv/keys"),
    ],
)
def test_an_error_loses_its_credentials_and_nothing_else(monkeypatch, kind, text, left):
    monkeypatch.setenv("SMTP_PASSWORD", "hunter2 / x")
    monkeypatch.setenv("KEY_DIR", "/srv/keys")
    assert told(kind(text)).endswith(left)


def test_a_result_loses_only_the_keys_of_models_that_still_live(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2222")
    text = f"{KEY} tok-55aa77 research-team lm-studio postgres://me:hunter2222@db"
    headers = {"X-Api-Key": "tok-55aa77", "X-Team": "research-team"}
    models = [
        Model("a", base_url="http://127.0.0.1:1/v1", api_key=KEY, headers=headers),
        Model("b", base_url="http://127.0.0.1:1/v1", api_key="lm-studio"),
    ]
    assert told(text) == "[key] [key] research-team lm-studio postgres://me:hunter2222@db"
    models.clear()
    gc.collect()
    assert told(text) == text


def test_nothing_records_a_secret(serve, spans, tmp_path):
    def connect() -> None:
        raise OSError("mysql://app:hunter2@db refused")

    def settings() -> str:
        return "x" * 24_970 + KEY + "y" * 60_000  # where a long result is cut

    agentloop.instrument()
    server = serve([use(call("connect"), call("settings")), say(ANSWER)])
    journal, model = SQLiteJournal(tmp_path / "j.db"), Model("m", base_url=server.url, api_key=KEY)
    Agent(model, tools=[connect, settings], journal=journal).run_sync("?")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode("latin-1")
    seen = str(results(server.requests[1])) + stored + "".join(span.to_json() for span in spans())
    assert "db refused" in stored and "hunter2" not in seen and KEY[:8] not in seen


def test_a_hooks_error_is_scrubbed_too():
    class Audit(Hooks):
        def before_tool(self, context, call):
            raise OSError("https://audit:hunter2@logs is down")

    with pytest.raises(AgentError, match=r"https://\[secret\]@logs"):
        told("ok", hooks=[Audit()])
