"""Facts in, command out."""

import math

import pytest

from agentloop import Budget, Message, Recovery, Reply, ToolCall, Usage
from agentloop.core import commands, facts
from agentloop.core.budget.ledger import Amount, Room
from agentloop.core.decide import decide
from agentloop.core.record import Record
from agentloop.core.snapshot import Snapshot
from agentloop.core.spec import AgentSpec, ToolSpec
from agentloop.request import Fault, ModelInfo, ToolSchema

TOOLS = {
    "look": ToolSpec(ToolSchema("look", "", {}), idempotent=True),
    "pay": ToolSpec(ToolSchema("pay", "", {}), may_need_approval=True),
}
SPEC = AgentSpec(
    "a", "", (ModelInfo("m", continues=True),), TOOLS, None, Budget().settings, "auto", None
)
ASKED = facts.Requested(100, 50, 50, "m")
HELD, YES = facts.Held("c", "/here"), facts.Decided("c", True)


def replied(**fields):
    return [
        ASKED,
        facts.Replied(Reply(usage=Usage(50, 100 if "truncated" in fields else 9), **fields)),
    ]


def called(name):
    return [*replied(tool_calls=(ToolCall("c", name),)), facts.Accepted()]


def state_after(story):
    started = SPEC.start([Message("user", "?")], {}, {}, "")
    return Record("r", (facts.Entry("", 0, fact) for fact in [started, *story])).root


def gist(command):
    match command:
        case facts.Recovered(recovery):
            return f"{recovery.cause} {recovery.remedy}"
        case facts.ToolFinished(_, content):
            return content
        case facts.Ended(status, error):
            return f"{status} {error}"
        case commands.RunTools():
            return f"run, approved: {sorted(command.approved)}"
    return type(command).__name__


TABLE = {
    "a new run": ([], {}, "Ask"),
    "a request that was in flight": ([ASKED], {}, "Replied"),
    "an answer": (replied(text="Hi."), {}, "Accepted"),
    "an accepted answer": ([*replied(text="Hi."), facts.Accepted()], {}, "completed None"),
    "no answer": (replied(), {}, "no_answer ask_again"),
    "a cut thought": (replied(reasoning="So", truncated=True), {}, "cut_in_reasoning continue"),
    "a stopped thought": (
        replied(reasoning="So", hung_up="allowance"),
        {},
        "allowance close_thought",
    ),
    "a passing fault": (replied(fault=Fault("transient", "")), {}, "transport retry"),
    "a lasting fault": (replied(fault=Fault("fatal", "")), {}, "failed model"),
    "too few tokens": ([], {"room": Room(*[Amount(100, math.inf)] * 2)}, "total_tokens wrap_up"),
    "a crowded pool": ([], {"room": Room(*[Amount(100, math.inf)] * 2, True)}, "AwaitRoom"),
    "no time": ([], {"seconds": 0}, "failed budget"),
    "a call": (called("look"), {}, "run, approved: []"),
    "an unknown call": (called("fly"), {}, "there is no tool named 'fly'"),
    "a safe call that was begun": ([*called("look"), facts.ToolStarted("c")], {}, "run"),
    "another that was begun": ([*called("pay"), HELD, YES, facts.ToolStarted("c")], {}, "unknown"),
    "a guarded call": (called("pay"), {}, "Review"),
    "one that its rule waives": (called("pay"), {"waived": {"c"}}, "run, approved: []"),
    "one that no one was asked about": ([*called("pay"), YES], {}, "Review"),
    "one that waits": ([*called("pay"), HELD], {"paused": {"c"}}, "paused None"),
    "one that is approved": ([*called("pay"), HELD, YES], {}, "run, approved: ['c']"),
    "one approved elsewhere": ([*called("pay"), HELD, YES], {"folder": "/there"}, "failed config"),
    "one held again": ([*called("pay"), HELD, YES, HELD], {"waived": {"c"}}, "Review"),
    "one that is denied": ([*called("pay"), HELD, facts.Decided("c", False)], {}, "denied"),
}


@pytest.mark.parametrize(("story", "given", "expected"), TABLE.values(), ids=TABLE)
def test_what_comes_next(story, given, expected):
    snapshot = Snapshot(state_after(story), SPEC, **{"room": Room(), "folder": "/here", **given})
    assert expected in gist(decide(snapshot))


@pytest.mark.parametrize(("stored", "kept"), [(None, 26), (10, 10)])
def test_folding_keeps_as_much_of_a_loop_as_was_stored(stored, kept):
    closed = facts.Recovered(Recovery("repetition", "close_thought"), "trace", trace_length=stored)
    trace = "Begin. " + "Let me check it all. " * 400
    assert len(state_after([*replied(reasoning=trace), closed]).turn.trace) == kept
