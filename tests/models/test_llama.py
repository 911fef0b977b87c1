"""On a real llama-server, with a model so small that only the mechanics can be tested."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from kit import causes, cli, is_listening, need, provision, until
from wire import Handler, Raw

from agentloop import Agent, AgentError, Budget, BudgetExhausted, ConfigError, Model, ModelError
from tools import servers

QUESTION = "How many legs do two dogs have?"
NO_TOOLS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def gguf():
    need(provision.program, "llama-server")
    return need(provision.tiny_model)


@contextmanager
def llama_server(gguf, *flags):
    with servers.llama_server(gguf, "-c", "2048", "--temp", "0", *flags) as url:
        yield SimpleNamespace(url=url)


@pytest.fixture(scope="module")
def server(gguf):
    with llama_server(gguf) as started:
        yield started


def llama(server, **options):
    return Model("m", provider="llama.cpp", base_url=server.url, max_output_tokens=120, **options)


def test_a_cut_trace_is_continued_not_restarted(server, stream):
    uncut = Agent(llama(server, stream=stream)).run_sync(QUESTION)
    cut = Agent(llama(server, stream=stream), budget=Budget(max_tokens=5)).run_sync(QUESTION)
    assert causes(cut) == [("cut_in_reasoning", "continue")]
    assert (cut.reasoning.strip(), cut.output) == (uncut.reasoning.strip(), uncut.output)
    assert cut.usage.output_tokens <= uncut.usage.output_tokens + 1


def test_a_trace_is_closed(server):
    budget = Budget(max_tokens=4, reasoning_tokens=4)
    result = Agent(llama(server), budget=budget).run_sync(QUESTION)
    assert causes(result)[0] == ("allowance", "close_thought")
    assert result.output and "think>" not in result.output


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_tool_round_trip(server, weather, api, stream):
    # This model gets through a round trip only with thinking off.
    body = {"parallel_tool_calls": False, "chat_template_kwargs": {"enable_thinking": False}}
    model = llama(server, api=api, stream=stream, extra_body=body | {"cache_prompt": False})
    agent = Agent(
        model, tools=[weather], tool_choice=lambda state: "none" if state.step else "required"
    )
    result = agent.run_sync("Use get_weather for Paris.")
    assert result.output and weather.asked == ["Paris"]


def test_a_responses_reply_that_is_cut_but_called_completed(server):
    result = Agent(llama(server, api="responses"), budget=Budget(max_tokens=5)).run_sync(QUESTION)
    assert (
        result.output
        and result.reasoning
        and causes(result) == [("cut_in_reasoning", "raise_limit")]
    )


def test_an_overflow_is_explained(server):
    with pytest.raises(ModelError, match=r"exceeds the available context size.*Shorten"):
        Agent(Model("m", base_url=server.url)).run_sync("word " * 3000)


def test_doctor_finds_a_missing_reasoning_parser(gguf):
    with llama_server(gguf, "-c", "768", "--reasoning-format", "none") as parserless:
        done = cli("doctor", server=parserless)
    (failure,) = (line for line in done.stdout.splitlines() if line.startswith("FAIL  reasoning"))
    assert "no reasoning parser" in failure and done.returncode == 1


def test_a_template_that_drops_tools_is_sent_them_as_text(gguf, weather):
    with llama_server(gguf, "--chat-template", NO_TOOLS) as toolless:
        model = Model("m", base_url=toolless.url, max_output_tokens=60)
        agent = Agent(model, tools=[weather], tool_choice=weather, budget=Budget(steps=2))
        with pytest.raises(BudgetExhausted) as caught:
            agent.run_sync("What is the weather in Paris?")
    (step, *_) = caught.value.result.steps
    assert step.message.tool_calls[0].name == "get_weather" and step.usage.input_tokens > 150


@pytest.mark.parametrize(
    "ending", [None, signal.SIGINT, signal.SIGKILL], ids=["exit", "ctrl-c", "killed"]
)
def test_a_local_server_ends_with_its_parent(gguf, ending):
    program = f"""
import signal, sys
from agentloop import Agent, Model
signal.signal(signal.SIGINT, signal.default_int_handler)
model = Model("local:{gguf}", temperature=0)
assert Agent(model).run_sync("{QUESTION}").output
print(model.endpoint.base_url.split(":")[2].split("/")[0], flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        port = int(parent.stdout.readline())
        assert is_listening(port)
        if ending:
            parent.send_signal(ending)
            parent.wait()
    until(lambda: not is_listening(port), 20)


def test_a_local_model_that_cannot_start(gguf, tmp_path, monkeypatch):
    (tmp_path / "text.gguf").write_text("hello")
    (tmp_path / "cut.gguf").write_bytes(gguf.read_bytes()[:1000])
    for name, cause in {"gone": "no file", "text": "not a GGUF", "cut": "did not start"}.items():
        with pytest.raises(AgentError, match=cause):
            Agent(f"local:{tmp_path / name}.gguf").run_sync("?")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"brew install llama\.cpp"):
        Agent("local").run_sync("?")


def test_a_repository_is_fetched_from_a_hub(gguf, serve, tmp_path):
    small = {"X-Repo-Commit": "a" * 40, "ETag": '"e"'}
    tree = [
        {"type": "file", "path": name, "size": 1, "oid": "o"}
        for name in ("m-F16.gguf", "m-Q8_0.gguf")
    ]
    pages = {"/o/r/resolve/main/m-Q8_0.gguf": Raw(gguf.read_bytes(), headers=small)}
    hub = serve([], pages=pages | {"/api/models/o/r/tree/main?recursive=true&expand=false": tree})

    class WithHead(Handler):
        def do_HEAD(self):
            self.start(200, small | {"Content-Length": gguf.stat().st_size})

    hub.RequestHandlerClass = WithHead
    env = {"HF_ENDPOINT": hub.url.removesuffix("/v1"), "HF_HOME": str(tmp_path)}
    for _ in range(2):
        done = cli("run", QUESTION, "--model", "local:o/r", "--temperature", "0", env=env)
        assert done.returncode == 0 and done.stdout, done.stderr
        hub.pages = {}  # the second run needs no hub
