"""Spans, metrics and logs."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import scenario
import structlog
from actors import lookup
from kit import ANSWER, TRACE, free_port, model, python
from opentelemetry import trace
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from wire import call, refuse, say, use

import agentloop
from agentloop import Agent, AgentError, Budget, Hooks, ModelError, SQLiteJournal, tool
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def collector():
    received = {"/v1/traces": b"", "/v1/metrics": b""}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received[self.path] += self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def traced_program(serve, endpoint, setup="instrument(); instrument()", **env):
    server = serve([say("", "length", reasoning=TRACE), say(ANSWER)])
    program = f"""
from agentloop import *
{setup}
print(Agent(Model("m", base_url="{server.url}"), budget=Budget(max_tokens=50)).run_sync("?", user_id="u").output)
"""
    return python("-c", program, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, **env})


def dump(spans):
    return "".join(span.to_json() for span in spans)


def private_run(serve):
    def vault(query: str) -> str:
        raise ValueError(f"{query} is not allowed")

    first = use(call("vault", {"query": "PRIVATE-ARGUMENT"}), reasoning="PRIVATE-THOUGHT")
    Agent(model(serve([first, say("PRIVATE-ANSWER")])), tools=[vault]).run_sync("PRIVATE-PROMPT")


def test_no_text_leaves_with_capture_off(serve, spans):
    agentloop.instrument(capture="none")
    private_run(serve)
    assert len(spans("reasoning")) == 1
    assert "PRIVATE" not in dump(spans()) and "test-key" not in dump(spans())


def test_reasoning_alone_can_be_captured(serve, spans):
    agentloop.instrument(capture="reasoning")
    private_run(serve)
    assert "PRIVATE-THOUGHT" in dump(spans("reasoning"))
    assert "PRIVATE" not in dump(spans()).replace("PRIVATE-THOUGHT", "")


def test_the_tree_of_a_run(serve, weather, spans):
    agentloop.instrument()
    starved = say("", "length", reasoning=TRACE)
    server = serve(
        [starved, use(call("get_weather", {"city": "Paris"}), reasoning=TRACE), say(ANSWER)]
    )
    agent = Agent(model(server), name="forecaster", tools=[weather], budget=Budget(max_tokens=64))
    with trace.get_tracer("app").start_as_current_span("request") as request:
        result = agent.run_sync("Paris?")
    (run,), chats, (tool,) = (
        spans("invoke_agent forecaster"),
        spans("chat m"),
        spans("execute_tool"),
    )
    assert run.parent.span_id == request.get_span_context().span_id
    assert {span.context.trace_id for span in spans()} == {run.context.trace_id}
    assert [span.parent.span_id for span in spans("reasoning")] == [
        c.context.span_id for c in chats[:2]
    ]
    assert all(TRACE in span.to_json() for span in spans("reasoning"))
    first = chats[0].attributes
    assert first["gen_ai.request.max_tokens"] == 64
    assert list(first["gen_ai.response.finish_reasons"]) == ["length"]
    assert first["gen_ai.usage.reasoning.output_tokens"] == 64
    assert (
        sum(c.attributes["gen_ai.usage.output_tokens"] for c in chats) == result.usage.output_tokens
    )
    (message,) = json.loads(chats[1].attributes["gen_ai.output.messages"])
    assert [part["type"] for part in message["parts"]] == ["reasoning", "tool_call"]
    assert message["finish_reason"] and tool.attributes["gen_ai.tool.name"] == "get_weather"


def test_a_tools_own_spans_nest_under_it(serve, spans):
    def query(table: str) -> str:
        with trace.get_tracer("app").start_as_current_span("select"):
            return table

    server = serve([use(call("query", {"table": "a"}), call("query", {"table": "b"})), say(ANSWER)])
    Agent(model(server), tools=[query]).run_sync("?")
    parents = {span.parent.span_id for span in spans("select")}
    assert parents == {span.context.span_id for span in spans("execute_tool")} and len(parents) == 2


def test_huge_text_is_shortened_and_stays_valid_json(serve, spans):
    agentloop.instrument()
    server = serve([say(ANSWER, tokens=900, reasoning=" ".join(map(str, range(300_000))))])
    Agent(model(server, stream=False)).run_sync("?")
    assert json.loads(spans("chat")[0].attributes["gen_ai.output.messages"])
    assert len(dump(spans())) < 1_000_000


def test_the_library_prints_nothing(serve, spans, capfd):
    private_run(serve)
    assert capfd.readouterr() == ("", "")


def test_otlp_carries_spans_and_metrics_and_is_flushed_at_exit(serve, collector):
    endpoint, received = collector
    assert traced_program(serve, endpoint).stderr == ""
    traces = ExportTraceServiceRequest.FromString(received["/v1/traces"])
    sent = [span for r in traces.resource_spans for scope in r.scope_spans for span in scope.spans]
    assert [span.name for span in sent] == ["reasoning", "chat m", "chat m", "invoke_agent agent"]
    assert (
        TRACE in str(sent[0])
        and "cut_in_reasoning" in str(sent[2].events)
        and "user.id" in str(sent[3])
    )
    metrics = ExportMetricsServiceRequest.FromString(received["/v1/metrics"]).resource_metrics[0]
    by_name = {metric.name: metric for metric in metrics.scope_metrics[0].metrics}
    assert by_name["agentloop.recoveries"].sum.data_points[0].as_int == 1
    assert by_name["agentloop.tokens.wasted"].sum.data_points[0].as_int > 50
    assert {"gen_ai.client.token.usage", "gen_ai.client.operation.duration"} <= by_name.keys()


def test_otlp_over_grpc(serve):
    received = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        settings = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_METRICS_EXPORTER": "none"}
        assert traced_program(serve, endpoint, **settings).returncode == 0
    finally:
        server.stop(None).wait()
    assert TRACE in str(received)


def test_a_provider_that_is_named_like_the_apis_stand_in_gets_spans(serve, collector):
    setup = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
class ProxyTracerProvider(TracerProvider): __hash__ = None
trace.set_tracer_provider(provider := ProxyTracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))"""
    assert '"name": "chat m"' in traced_program(serve, collector[0], setup).stdout


def test_a_hand_off_has_a_span_and_each_span_names_its_agent(serve, spans):
    server = serve([use(call("transfer_to_billing")), say(ANSWER, reasoning=TRACE)])
    billing = Agent(model(server, provider="mistral"), name="billing")
    Agent(model(server), name="desk", handoffs=[billing]).run_sync("?")
    assert [(span.name, span.attributes["gen_ai.agent.name"]) for span in spans()] == [
        ("chat m", "desk"),
        ("execute_tool transfer_to_billing", "desk"),
        ("hand_off billing", "billing"),
        ("reasoning", "billing"),
        ("chat m", "billing"),
        ("invoke_agent desk", "desk"),
    ]
    assert spans("chat")[1].attributes["gen_ai.provider.name"] == "mistral_ai"


def test_a_dead_collector_fails_nothing(serve):
    done = traced_program(serve, f"http://127.0.0.1:{free_port()}")
    assert (done.returncode, done.stdout) == (0, ANSWER + "\n")


@pytest.mark.parametrize(("env", "captured"), [({}, False), ({CAPTURE: "SPAN_ONLY"}, True)])
def test_without_instrument_only_the_variable_turns_text_on(serve, env, captured):
    setup = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
"""
    printed = traced_program(serve, "", setup, **env).stdout
    assert "invoke_agent" in printed and (TRACE in printed) == captured


def test_no_content_overrides_the_call(serve, spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "NO_CONTENT")
    agentloop.instrument()
    private_run(serve)
    assert spans() and "PRIVATE" not in dump(spans())


@pytest.mark.parametrize("redact", [lambda text: text.replace("PRIVATE", "x"), lambda text: 1 / 0])
def test_redact_covers_every_text_and_fails_closed(serve, spans, redact):
    agentloop.instrument(redact=redact)
    private_run(serve)
    assert "gen_ai.tool.call.result" in dump(spans()) and "PRIVATE" not in dump(spans())


def test_errors_carry_no_text_with_capture_off_and_never_a_key(serve, spans):
    class Failing(Hooks):
        def before_request(self, context, request):
            raise RuntimeError("PRIVATE")

    for capture, hooks in (("none", []), ("none", [Failing()]), ("all", [])):
        agentloop.instrument(capture)
        with pytest.raises(AgentError):
            Agent(model(serve([refuse(400, "PRIVATE test-key")])), hooks=hooks).run_sync(
                "My key is test-key"
            )
        assert ("PRIVATE" in dump(spans())) == (capture == "all") and "test-key" not in dump(
            spans()
        )


def test_sub_agents_nest_and_a_resumed_run_stays_in_its_trace(serve, spans, tmp_path):
    agent = scenario.build(serve(scenario.script).url, [], journal=SQLiteJournal(tmp_path / "j"))
    agent.resume_sync(agent.run_sync("Go").run_id, approve=["c/p"])
    names = {span.context.span_id: span.name for span in spans()}
    assert len({span.context.trace_id for span in spans()}) == 1
    assert {names[span.parent.span_id] for span in spans("invoke_agent clerk")} == {
        "execute_tool clerk"
    }
    assert names[spans("execute_tool pay")[0].parent.span_id] == "invoke_agent clerk"


def test_an_abandoned_stream_ends_its_spans_with_the_thinking_so_far(serve, spans):
    agentloop.instrument()
    server = serve([replace(say(ANSWER, reasoning=TRACE * 9), pace=0.01)])

    async def peek():
        async with Agent(model(server)).stream("?") as run:
            await anext(run)

    asyncio.run(peek())
    thought, chat, _ = spans()
    assert chat.start_time < thought.start_time <= thought.end_time <= chat.end_time
    assert TRACE[:5] in thought.attributes["output.value"]


def test_a_trace_grows_in_step_with_the_run(spans, exporter):
    def size(steps):
        exporter.clear()
        script = ScriptedModel(
            *(scripted_call("lookup", topic=f"t{n}") for n in range(steps)), "ok"
        )
        Agent(script, tools=[lookup]).run_sync("Go")
        return len(dump(spans()))

    agentloop.instrument()
    assert size(80) < 4.1 * size(20)


def test_json_stays_valid_under_the_sdks_length_limit(serve, spans, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "500")
    agentloop.instrument()
    Agent(model(serve([say("word " * 999)]))).run_sync("?")
    text = spans("chat")[0].attributes["gen_ai.output.messages"]
    assert len(text) <= 500 and json.loads(text)[0]["finish_reason"] == "stop"


@pytest.mark.parametrize("capture", ["none", "reasoning"])
def test_logs_join_the_applications_structlog(serve, spans, capture):
    agentloop.instrument(capture)
    try:
        with structlog.testing.capture_logs() as logged:
            private_run(serve)
    finally:
        structlog.reset_defaults()
    assert all({"run_id", "trace_id", "span_id"} <= event.keys() for event in logged)
    assert {"run_started", "model_replied", "tool_finished", "run_ended"} <= {
        e["event"] for e in logged
    }
    assert str(logged).count("PRIVATE") == (capture == "reasoning")


def test_redact_covers_numbers_and_keys_and_private_metadata_stays_home(spans):
    def pay(card: int, notes: dict[str, str]) -> str:
        return "paid"

    agentloop.instrument(redact=lambda text: text.replace("4111411141114111", "[card]"))
    script = ScriptedModel(
        scripted_call("pay", card=4111411141114111, notes={"4111411141114111": "x"}), "ok"
    )
    Agent(script, tools=[pay]).run_sync("Go", metadata={"_own": "PRIVATE"})
    assert "[card]" in dump(spans()) and "4111411141114111" not in dump(spans())
    assert "PRIVATE" not in dump(spans())


def test_every_recovery_is_reported_even_the_last(serve, spans, caplog):
    def never(answer):
        raise ValueError("No.")

    with pytest.raises(ModelError) as caught:
        Agent(model(serve([say(ANSWER)])), validators=[never]).run_sync("?")
    events = [event for span in spans() for event in span.events]
    assert len(events) == caplog.text.count("event='recovery'") == 4
    assert len(caught.value.result.recoveries) == 4
    named = [name for span in spans() for name in span.attributes.get("agentloop.recoveries", ())]
    assert named == ["invalid_answer: ask_again"] * 4


def test_a_call_that_never_ran_has_a_span(serve, spans):
    wipe = tool(lambda: "gone", name="wipe", requires_approval=True)
    server = serve([use(call("wipe"), call("fly")), say(ANSWER)])
    Agent(model(server), tools=[wipe], approver=lambda _: False).run_sync("?")
    ran = {span.name: span.attributes["agentloop.tool.ran"] for span in spans("execute_tool")}
    assert ran == {"execute_tool wipe": False, "execute_tool fly": False}
    outcomes = {span.attributes["agentloop.tool.outcome"] for span in spans("execute_tool")}
    assert outcomes == {"denied", "invalid"}
