"""A user's own rule for when to stop a thought."""

import pytest
from kit import ANSWER, causes, model
from wire import Say, say

from agentloop import Agent, Budget, ConfigError, SQLiteJournal, ThinkingPolicy

MUSING = "It is mild there. Wait, is it? " + " ".join(f"Point {n} holds." for n in range(200))


class NoSecondThoughts(ThinkingPolicy):
    effort = "low"

    def watch(self, earlier):
        return Doubts(earlier)


class Doubts:
    def __init__(self, earlier):
        self.seen = earlier

    def feed(self, reasoning, tokens):
        self.seen += reasoning
        return "It began to doubt." if "Wait," in self.seen else None


def muses_once():
    return [Say({"reasoning_content": MUSING, "content": "Too late."}, pace=0.002), say(ANSWER)]


def test_a_policy_stops_a_thought_and_its_reason_is_kept(serve, tmp_path):
    server, journal = serve(muses_once()), SQLiteJournal(tmp_path / "runs.db")
    agent = Agent(model(server), journal=journal)
    agent.run_sync("?", run_id="r", reasoning_effort=NoSecondThoughts())
    result = journal.read("r")
    assert (result.output, causes(result)) == (ANSWER, [("allowance", "close_thought")])
    assert result.recoveries[0].detail == "It began to doubt."
    assert server.requests[0]["reasoning_effort"] == "low" and result.reasoning != MUSING


def test_a_policy_does_not_lift_the_allowance(serve):
    class Patient(ThinkingPolicy):
        def watch(self, earlier):
            return self

        def feed(self, reasoning, tokens):
            return None

    options = {"reasoning_effort": Patient(), "budget": Budget(reasoning_tokens=20)}
    assert Agent(model(serve(muses_once())), **options).run_sync("?").output == ANSWER


def test_a_policys_effort_is_checked():
    with pytest.raises(ConfigError, match="not 'lots'"):
        Agent("m", reasoning_effort=type("Odd", (ThinkingPolicy,), {"effort": "lots"})())
