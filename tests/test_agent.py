"""A run from end to end, in each way of running it."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import openai
import pytest
from actors import Forecast
from kit import ANSWER, TRACE, free_port, model, python, round_trip, watch
from wire import HEAD, Raw, call, refuse, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    ConfigError,
    Model,
    ModelError,
    Pool,
    Reply,
    RunContext,
    tool,
)
from agentloop.testing import ScriptedModel

FORMS = {
    "reasoning_content": say(ANSWER, reasoning_content=TRACE),
    "reasoning": say(ANSWER, reasoning=TRACE),
    "both-fields": say(ANSWER, reasoning=TRACE, reasoning_content=TRACE),
    "thinking-tags": say(f"<thinking>{TRACE}</thinking>\n\n{ANSWER}"),
    "think-tags": say(f"<think>\n{TRACE}\n</think>\n\n{ANSWER}"),
    "closing-tag-only": say(f"{TRACE}\n</think>\n\n{ANSWER}"),
}


def test_round_trip(serve, weather, stream):
    server = serve(round_trip)
    result = Agent(model(server, stream=stream), tools=[tool(weather)]).run_sync("Paris?")
    assert (result.output, result.status, weather.asked) == (ANSWER, "completed", ["Paris"])
    assert json.loads(results(server.requests[1])[0]) == {"tempC": 18, "sky": "clear"}
    assert server.headers[0]["Authorization"] == "Bearer test-key"
    assert result.usage.total_tokens == server.spent()


def test_schema_comes_from_signature_and_docstring(serve):
    @tool
    def book(ctx: RunContext, trip: Forecast, seat: Literal["aisle", "window"] = "aisle") -> str:
        """Book a trip.

        Args:
            trip: Where to go.
            seat: Where to sit.
        """
        return f"{ctx.deps}:{trip.city}:{seat}"

    server = serve([use(call("book", {"trip": {"city": "Oslo", "celsius": 3}})), say("done")])
    Agent(model(server), tools=[book]).run_sync("Go", deps="acct")
    spec = server.requests[0]["tools"][0]["function"]
    fields = spec["parameters"]["properties"]
    assert spec["description"] == "Book a trip."
    assert (set(fields), spec["parameters"]["required"]) == ({"trip", "seat"}, ["trip"])
    assert fields["seat"]["description"] == "Where to sit."
    assert "$ref" not in json.dumps(spec)
    assert results(server.requests[1]) == ["acct:Oslo:aisle"]


@pytest.mark.parametrize("form", FORMS)
def test_reasoning_is_separated(serve, form, stream):
    _, shown, result = watch(Agent(model(serve([FORMS[form]]), stream=stream)))
    assert (result.output, shown, result.reasoning.strip()) == (ANSWER, ANSWER, TRACE)
    assert 0 < result.usage.reasoning_tokens <= result.usage.output_tokens


def test_reasoning_streams_before_the_answer(serve):
    reply = replace(FORMS["thinking-tags"], pace=0.03)  # deltas that arrive together may be merged
    events, _, _ = watch(Agent(model(serve([reply]))))
    kinds = [event.type for event in events if event.type in ("reasoning", "text", "discard")]
    assert kinds == sorted(kinds)
    assert kinds.count("reasoning") > 1 and kinds.count("text") > 1


def test_tags_quoted_in_an_answer_are_kept(serve, stream):
    answer = "Wrap it in `<thinking>notes</thinking>` and end with `</think>`."
    result = Agent(model(serve([say(answer)]), stream=stream)).run_sync("How?")
    assert (result.output, result.reasoning) == (answer, "")


def test_a_stream_of_one_chunk(serve):
    delta = {"role": "assistant", "reasoning": TRACE, "content": ANSWER}
    chunk = {**HEAD, "choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}
    body = f": colabhive-stream-mode: buffered\n\ndata: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    server = serve([Raw(body.encode(), content_type="text/event-stream")])
    _, shown, result = watch(Agent(model(server)))
    assert (shown, result.reasoning, result.usage.estimated) == (ANSWER, TRACE, True)


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_reasoning_goes_back_as_it_came(serve, weather, name, stream):
    server = serve([use(call("get_weather", {"city": "Paris"}), **{name: TRACE}), say(ANSWER)])
    Agent(model(server, stream=stream), tools=[weather]).run_sync("Paris?")
    sent = next(m for m in server.requests[1]["messages"] if m["role"] == "assistant")
    assert {k: v for k, v in sent.items() if k.startswith("reasoning")} == {name: TRACE}


def test_effort_is_forwarded(serve):
    server = serve([say(ANSWER)])
    Agent(model(server), reasoning_effort="high").run_sync("Hi")
    assert server.requests[0]["reasoning_effort"] == "high"


def test_tool_faults_go_back_to_the_model(serve, weather):
    def broken() -> str:
        raise RuntimeError("the service is down")

    calls = call("broken"), call("get_wether"), call("get_weather", {"town": "Paris"})
    server = serve([use(*calls), say(ANSWER)])
    assert Agent(model(server), tools=[weather, broken]).run_sync("Paris?").output == ANSWER
    raised, unknown, invalid = results(server.requests[1])
    assert "service is down" in raised and "get_weather" in unknown and "city" in invalid
    assert weather.asked == []


def test_sync_tools_run_side_by_side(serve):
    barrier = threading.Barrier(3, timeout=10)

    def meet(who: str) -> str:
        barrier.wait()
        return who

    server = serve([use(*(call("meet", {"who": who}) for who in "abc")), say("done")])
    Agent(model(server), tools=[meet]).run_sync("Go")
    assert results(server.requests[1]) == ["a", "b", "c"]


def test_one_agent_serves_many_event_loops(serve):
    agent = Agent(model(serve([say(ANSWER)])))

    async def notebook_cell():
        return agent.run_sync("Hi").output

    outputs = [agent.run_sync("Hi").output, asyncio.run(agent.run("Hi")).output]
    outputs += [asyncio.run(agent.run("Hi")).output, asyncio.run(notebook_cell())]
    assert outputs == [ANSWER] * 4


def test_a_refused_key_is_one_clear_error(serve):
    server = serve([refuse(401, "Incorrect API key provided: test-key")])
    with pytest.raises(AgentError, match=r"(?i)key") as caught:
        Agent(model(server)).run_sync("Hi")
    assert len(server.requests) == 1 and "test-key" not in str(caught.value)


def test_events_name_their_agent_and_turn_into_json(serve, weather):
    events, _, _ = watch(Agent(model(serve(round_trip)), name="met", tools=[weather]))
    loaded = [json.loads(event.to_json()) for event in events]
    assert {event["agent"] for event in loaded} == {"met"} and loaded[-1]["output"] == ANSWER


def test_leaving_a_stream_leaves_no_task_and_charges_the_pool(serve):
    endless, pool = say("word " * 5000), Pool(total_tokens=10**6)
    endless.pace = 0.001

    async def peek():
        async with Agent(model(serve([endless])), budget=Budget(pool=pool)).stream("?") as run:
            await anext(run)
        return run.partial, asyncio.all_tasks()

    partial, tasks = asyncio.run(peek())
    assert len(tasks) == 1 and pool.spent_tokens == partial.usage.total_tokens
    assert partial.usage.output_tokens > 0


def test_a_slow_reader_is_not_a_stall(serve):
    reply = say("ab" * 200)
    reply.pace, reply.piece = 0.002, 2

    async def dawdle():
        async with Agent(model(serve([reply]), timeout=0.5)).stream("?") as run:
            await asyncio.sleep(1.5)
            return [event.type async for event in run]

    assert "retry" not in asyncio.run(dawdle())


def test_run_sync_from_many_threads_and_with_the_users_own_client(serve):
    server = serve([say(ANSWER)])
    client = openai.AsyncOpenAI(base_url=server.url, api_key="own-key")
    agent = Agent(Model("m", client=client))
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: agent.run_sync("?").output, range(12))) == {ANSWER}
    assert server.headers[0]["Authorization"] == "Bearer own-key"


def test_azure_works_through_the_client(serve):
    server = serve([refuse(503, "busy"), say(ANSWER)])
    client = openai.AsyncAzureOpenAI(azure_endpoint=server.url, api_key="az", api_version="v")
    assert Agent(Model("m", client=client)).run_sync("?").output == ANSWER
    assert server.headers[0]["api-key"] == "az"
    assert server.paths[0] == "/v1/openai/deployments/m/chat/completions?api-version=v"


def test_nothing_needs_closing_and_nothing_heavy_is_imported(serve):
    program = f"""
import asyncio, sys, agentloop
assert not {{"pydantic", "openai", "anyio", "opentelemetry", "structlog"}} & sys.modules.keys()
agent = agentloop.Agent(agentloop.Model("m", base_url="{serve([say(ANSWER)]).url}"))
agent.run_sync("?")
asyncio.run(agent.run("?"))
loop = asyncio.new_event_loop()
loop.run_until_complete(agent.run("?"))
assert "openai" not in sys.modules
print([name for name in agentloop.__all__ if not getattr(agentloop, name)])
"""
    done = python("-c", program)
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Model("nebull:x"), "Unknown provider 'nebull'"),
        (lambda: Model("nebul:"), "name is empty"),
        (lambda: Model("m", base_url="localhost:8080"), "base_url must look like"),
        (lambda: Model("m", base_url="https://me:SECRET@host/v1"), "api_key="),
        (lambda: Model("m", api="soap"), "'chat' or 'responses'"),
        (lambda: Model("m", extra_body={"max_tokens": 5}), "extra_body cannot set"),
        (lambda: Agent("nebul:x").run_sync("?"), "NEBUL_API_KEY"),
        (lambda: Agent(Model("nebul:x", api_key="SEC\nRET")).run_sync("?"), "stray character"),
        (lambda: Agent("m", reasoning_effort="hard"), "reasoning_effort must be"),
        (lambda: Agent("m", tool_choice="search"), "not 'search'"),
        (lambda: Agent("m", tool_choice="required"), "at least one tool"),
        (lambda: Agent("m").run_sync(" "), "prompt is empty"),
        (lambda: Agent("m").run_sync("?", histroy=[]), "no option 'histroy'"),
        (lambda: Agent("m").run_sync("?", history=[{"role": "tool"}]), "answers no open call"),
        (lambda: Budget(total_tokens=0), "above zero"),
        (lambda: Budget(steps=True), "whole number"),
        (lambda: Budget(seconds=float("nan")), "above zero"),
        (lambda: Budget(max_tokens=9, ceiling=8), "above ceiling"),
        (lambda: Pool(), "needs a limit"),
    ],
)
def test_a_wrong_setting_names_its_cause(attempt, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        attempt()
    assert "SECRET" not in str(caught.value)


def test_a_server_that_is_not_there():
    url = f"http://127.0.0.1:{free_port()}/v1"
    with pytest.raises(ModelError, match=f"Could not connect to {url}") as caught:
        Agent(Model("m", base_url=url)).run_sync("?")
    assert caught.value.result.usage.total_tokens == 0


def test_a_scripted_model_plays_recoveries_and_says_when_it_runs_out():
    script = ScriptedModel(Reply(reasoning=TRACE, truncated=True), lambda r: f"{r.max_tokens}")
    agent = Agent(script, budget=Budget(max_tokens=10, ceiling=99))
    assert agent.run_sync("?").output == "99"
    with pytest.raises(AgentError, match="The script has 2 replies"):
        agent.run_sync("?")
