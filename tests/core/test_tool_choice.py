"""Forcing, forbidding and choosing tools."""

import pytest
from kit import ANSWER, model, round_trip
from wire import call, offered, say, use

from agentloop import (
    Agent,
    ModelError,
    RunContext,
    tool,
)
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call

PARIS = {"city": "Paris"}


@pytest.mark.parametrize("choice", ["required", "get_weather"])
def test_a_forced_choice_is_sent_and_then_lifted(serve, weather, choice):
    def obey(body):
        forced = body.get("tool_choice") not in (None, "auto", "none")
        return use(call("get_weather", {"city": "Paris"})) if forced else say(ANSWER)

    result = Agent(model(serve(obey)), tools=[weather], tool_choice=choice).run_sync("Paris?")
    assert (result.output, weather.asked) == (ANSWER, ["Paris"])


def test_a_forced_choice_that_the_server_ignores_is_asked_again(serve, weather):
    server = serve(
        [say("Probably fine."), use(call("get_weather", {"city": "Paris"})), say(ANSWER)]
    )
    result = Agent(model(server), tools=[weather], tool_choice="required").run_sync("Paris?")
    assert (result.output, weather.asked) == (ANSWER, ["Paris"])


def test_no_tool_runs_under_choice_none(serve, weather):
    server = serve([use(call("get_weather", {"city": "Paris"})), say(ANSWER)])
    result = Agent(model(server), tools=[weather], tool_choice="none").run_sync("Paris?")
    assert (result.output, weather.asked, offered(server.requests[0])) == (ANSWER, [], [])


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


def test_a_call_that_could_not_run_satisfies_no_forced_choice(weather):
    wrong, right = scripted_call("get_weather", town="Paris"), scripted_call("get_weather", **PARIS)
    script = ScriptedModel(wrong, "Made up.", right, ANSWER)
    assert Agent(script, tools=[weather], tool_choice=weather).run_sync("?").output == ANSWER


def test_a_chooser_is_known_by_its_resolved_type(weather):
    State = RunContext[dict]

    def choose(state: "State") -> str:
        return "none"

    model = ScriptedModel("ok")
    Agent(model, tools=[weather], tool_choice=choose).run_sync("?")
    assert model.requests[0].tools == ()
