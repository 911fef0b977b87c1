"""A run on a server becomes a test that needs none."""

import pytest
from kit import ANSWER, TRACE, causes, model, watch
from wire import call, refuse, say, use

from agentloop import Agent, ConfigError, ModelError
from agentloop.testing import RecordedModel


@pytest.fixture
def recording(serve, weather, tmp_path):
    cut = say("", "length", reasoning_content=TRACE)
    server = serve([cut, use(call("get_weather", {"city": "Paris"})), say(ANSWER)])
    recorder = RecordedModel(tmp_path / "run.jsonl", record=model(server, provider="llama.cpp"))
    return recorder.path, Agent(recorder, tools=[weather]).run_sync("Weather in Paris?"), server


def test_it_plays_back_the_whole_run(recording, weather):
    path, first, server = recording
    _, shown, again = watch(Agent(RecordedModel(path), tools=[weather]))
    assert (shown, again.reasoning, again.usage) == (ANSWER, TRACE, first.usage)
    assert causes(again) == causes(first) == [("cut_in_reasoning", "continue")]
    assert len(server.requests) == 3 and server.url not in path.read_text()


def test_it_says_what_has_changed(recording, weather):
    with pytest.raises(ModelError, match=r"-user: Weather in Paris\?\n\+user: Oslo\?"):
        Agent(RecordedModel(recording[0]), tools=[weather]).run_sync("Oslo?")


def test_a_missing_recording_is_named(tmp_path):
    with pytest.raises(ConfigError, match="record="):
        RecordedModel(tmp_path / "none.jsonl")


def test_a_server_that_refuses_does_not_cost_the_old_recording(recording, serve):
    path, before = recording[0], recording[0].read_text()
    with pytest.raises(ModelError):
        Agent(RecordedModel(path, record=model(serve([refuse(401, "No")])))).run_sync("Hi")
    assert path.read_text() == before
