"""Choices, outputs, history, streams and settings, through the public API."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from kit import ANSWER, TRACE, causes, free_port, model, python, round_trip, watch
from openai.types.chat import ChatCompletionMessage
from test_loop import Forecast
from wire import call, offered, refuse, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    ConfigError,
    Image,
    Messages,
    Model,
    ModelError,
    Pool,
    Reply,
    RunContext,
    tool,
)
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call

PARIS = {"city": "Paris"}


def test_every_way_to_name_a_tool(weather):
    named = {"type": "function", "function": {"name": "get_weather"}}
    for choice in ("get_weather", weather, tool(weather), named):
        script = ScriptedModel(scripted_call("get_weather", **PARIS), ANSWER)
        Agent(script, tools=[weather]).run_sync("?", tool_choice=choice)
        assert [request.tool_choice for request in script.requests] == ["get_weather", "auto"]


def test_a_function_chooses_before_each_step(serve, weather):
    server = serve(round_trip)
    agent = Agent(
        model(server), tools=[weather], tool_choice=lambda s: "none" if s.step else weather
    )
    assert agent.run_sync("?").output == ANSWER
    assert [offered(body) for body in server.requests] == [["get_weather"], []]


def test_only_the_named_tool_runs(serve, weather):
    other = tool(lambda: pytest.fail("it ran"), name="other")
    server = serve(
        [use(call("other")), use(call("other"), call("get_weather", PARIS)), say(ANSWER)]
    )
    Agent(model(server), tools=[weather, other], tool_choice="get_weather").run_sync("?")
    assert offered(server.requests[1]) == ["get_weather"] and weather.asked == ["Paris"]


def test_a_choice_that_is_never_obeyed_is_an_error(serve, weather):
    with pytest.raises(ModelError, match="tool_choice='required'"):
        Agent(model(serve([say("No.")])), tools=[weather], tool_choice="required").run_sync("?")


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (
            Forecast,
            '```json\n{"city": "Oslo", "celsius": 3}\n```',
            Forecast(city="Oslo", celsius=3),
        ),
        (list[int], scripted_call("final_result", value=[1, 2]), [1, 2]),
        (list[int], "[1, 2]", [1, 2]),
        (bool, scripted_call("final_result", value=False), False),
    ],
)
def test_output_types(kind, reply, expected):
    assert Agent(ScriptedModel(reply), output_type=kind).run_sync("?").output == expected


def test_a_validator_sends_an_answer_back():
    def mentions(context: RunContext, answer):
        if context.deps not in answer:
            raise ValueError(f"say {context.deps}")

    script = ScriptedModel("Hello.", "Hello, Ada.")
    result = Agent(script, validators=[mentions]).run_sync("?", deps="Ada")
    assert result.output == "Hello, Ada." and "say Ada" in script.requests[1].messages[-1].content
    assert causes(result) == [("invalid_answer", "ask_again")]


def test_a_rejected_answer_is_withdrawn_and_rejections_are_bounded(serve):
    _, shown, _ = watch(
        Agent(
            model(serve([say("a"), say("b")])), validators=[lambda a: None if a == "b" else int(a)]
        )
    )
    assert shown == "b"
    with pytest.raises(ModelError, match="4 answers in a row"):
        Agent(model(serve([say("prose")])), output_type=Forecast).run_sync("?")


def test_an_answer_beside_a_failed_call_is_not_taken():
    both = [scripted_call("missing"), scripted_call("final_result", value=1)]
    script = ScriptedModel(both, scripted_call("final_result", value=2))
    assert Agent(script, output_type=int).run_sync("?").output == 2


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


def test_a_call_that_could_not_run_satisfies_no_forced_choice(weather):
    wrong, right = scripted_call("get_weather", town="Paris"), scripted_call("get_weather", **PARIS)
    script = ScriptedModel(wrong, "Made up.", right, ANSWER)
    assert Agent(script, tools=[weather], tool_choice=weather).run_sync("?").output == ANSWER


def test_the_output_is_the_object_that_was_validated():
    seen = []
    agent = Agent(
        ScriptedModel('```json\n["7"]\n```'), output_type=list[int], validators=[seen.append]
    )
    events, _, result = watch(agent)
    assert result.output is seen[0] and events[-1].output == [7]


def test_a_predicate_is_no_validator_and_a_missing_tool_is_no_chooser():
    def send_email(to: str):
        pytest.fail("it ran")

    with pytest.raises(ConfigError, match="must return nothing"):
        Agent(ScriptedModel("a"), validators=[lambda answer: False]).run_sync("?")
    with pytest.raises(ConfigError, match="send_email"):
        Agent(ScriptedModel("a"), tool_choice=send_email)
