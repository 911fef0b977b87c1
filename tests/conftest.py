import os
import signal
import sys
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings
from kit import ANSWER, model, need, provision
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sdk_types import type_fault
from wire import Server, results, say, use

import agentloop
from agentloop import Agent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, collector, config or journal."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("OTEL_", "OPENAI_", "AGENTLOOP_MODEL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AGENTLOOP_JOURNAL", str(tmp_path_factory.mktemp("data") / "runs.db"))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True)
def deadline():
    """Fail a test that hangs, so that the others still run."""
    previous = signal.signal(
        signal.SIGALRM, lambda *_: pytest.fail("still running after 280 seconds")
    )
    signal.alarm(280)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def serve():
    """Start scripted servers; fail the test if one was sent a broken history or an ill-typed body."""
    servers = []
    with ExitStack() as stack:

        def start(script, **options):
            servers.append(stack.enter_context(Server(script, **options)))
            return servers[-1]

        yield start
    assert [fault for server in servers for fault in server.faults] == []
    bodies = (body for server in servers for body in server.requests)
    assert [fault for body in bodies if (fault := type_fault(body))] == []


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture
def weather():
    """A tool that lists the cities it was asked about in `weather.asked`."""

    def get_weather(city: str) -> dict:
        """Get the current weather for a city.

        Args:
            city: The name of the city.
        """
        get_weather.asked.append(city)
        return {"tempC": 18, "sky": "clear"}

    get_weather.asked = []
    return get_weather


@pytest.fixture(scope="session")
def exporter():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


@pytest.fixture
def spans(exporter):
    """Finished spans whose name starts with a word, oldest first."""
    exporter.clear()
    yield lambda word="": [s for s in exporter.get_finished_spans() if s.name.startswith(word)]
    agentloop.instrument(capture="none")


@pytest.fixture
def root(tmp_path):
    if sys.platform == "linux":
        need(provision.program, "bwrap")
    (tmp_path / "outside.txt").write_text("NOT-YOURS")
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def perform(serve):
    """Have the model make some calls in one step; return what it is told."""

    def run(toolkit, *calls):
        server = serve([use(*calls), say(ANSWER)])
        assert Agent(model(server), tools=[toolkit]).run_sync("Go").output == ANSWER
        return results(server.requests[1])

    return run


@pytest.fixture
def repository(root):
    (root / ".git" / "hooks").mkdir(parents=True)
    (root / ".env").write_text("TOKEN=NOT-YOURS")
    return root
