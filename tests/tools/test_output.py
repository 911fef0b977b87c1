"""Structured output and validators."""

import pytest
from actors import Forecast
from kit import causes, model, watch
from wire import call, say, use

from agentloop import (
    Agent,
    ConfigError,
    ModelError,
    RunContext,
)
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call


def test_structured_output_is_validated_and_asked_again(serve):
    wrong, right = {"city": "Paris", "celsius": "mild"}, {"city": "Paris", "celsius": 18}
    server = serve([use(call("final_result", wrong)), use(call("final_result", right))])
    assert Agent(model(server), output_type=Forecast).run_sync("Paris?").output == Forecast(**right)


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
