"""One step, in each of its stages: asked for, its calls open, and done. `state` changes these."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ..messages import NO_USAGE, Message, ToolCall, Usage
from ..request import Fault, Reply, Trial
from . import facts, prompts
from .spec import FINAL_RESULT


@dataclass
class Step:
    """A reply that the run acted on, and the results of its calls."""

    message: Message
    usage: Usage
    """Every attempt that it took."""
    results: list[Message] = field(default_factory=list)


@dataclass
class Trials:
    """What a step's drafts and probes have come to, where they were not kept."""

    calls_made: int = 0
    """How many came to calls, whole or cut."""
    last_calls: tuple[ToolCall, ...] = ()
    has_called_a_tool: bool = False
    last_answer: str = ""

    def note(self, trial: Trial, reply: Reply) -> None:
        if trial == "answer_probe":
            self.last_answer = reply.reasoning.strip()
        elif reply.tool_calls or reply.truncated:
            self.calls_made += 1
            self.last_calls = () if reply.truncated else reply.tool_calls
            self.has_called_a_tool |= any(call.name != FINAL_RESULT for call in self.last_calls)


@dataclass
class Turn:
    """The step being asked for: what its attempts have produced and been told so far."""

    tool_choice: str | None = None
    effort: str | None = None
    usage: Usage = NO_USAGE
    earlier_thinking: int = 0
    """The part of `usage` that was thought before the step was asked for anew."""
    tried: defaultdict[tuple[str, str], int] = field(default_factory=partial(defaultdict, int))
    trace: str = ""
    text: str = ""
    form: str = ""
    thought_over: bool = False
    hurried: bool = False
    thought_shut: bool = False
    """The trace was ended for the model, and not by it."""
    note: str = ""
    failures: int = 0
    """Transport faults in a row."""
    strikes: int = 0
    """How many of the last of those were not excused."""
    back_off: Fault | None = None
    ended_by_itself: bool = False
    """The server said that `text` was finished, though it came to exactly the limit."""
    trial: Trial | None = None
    """The draft or probe that is due."""
    trials: Trials = field(default_factory=Trials)

    @property
    def waited(self) -> float:
        return (self.back_off and self.back_off.wait) or 0

    @property
    def thinking_tokens(self) -> int:
        return self.usage.reasoning_tokens - self.earlier_thinking

    def afresh(self) -> Turn:
        """For a step that is asked for anew. What it has spent and must wait for still holds."""
        return Turn(
            usage=self.usage,
            earlier_thinking=self.usage.reasoning_tokens,
            failures=self.failures,
            strikes=self.strikes,
            back_off=self.back_off,
        )

    def choose(self, fact: facts.Chosen) -> None:
        self.tool_choice = fact.tool_choice or self.tool_choice
        self.effort = fact.effort or self.effort

    def times(self, cause: str | None = None, remedy: str | None = None) -> int:
        if not self.tried:  # as in most steps, each of which asks many times
            return 0
        tried = self.tried.items()
        return sum(n for (c, r), n in tried if cause in (None, c) and remedy in (None, r))


@dataclass
class Calls:
    """The calls of the last step, until each has a result."""

    open: dict[str, ToolCall] = field(default_factory=dict)
    tool_choice: str = "auto"
    results: dict[str, Message] = field(default_factory=dict)
    held: dict[str, facts.Held] = field(default_factory=dict)
    decisions: dict[str, facts.Decided] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    as_made: dict[str, ToolCall] = field(default_factory=dict)
    """Those whose arguments an approval has changed, as the model made them."""

    def not_begun(self) -> Iterator[ToolCall]:
        for call in self.open.values():
            if call.id not in self.started and call.id not in self.results:
                yield call

    def start(self, fact: facts.ToolStarted) -> None:
        if fact.taken_back:
            self.started.discard(fact.call_id)
        else:
            self.started.add(fact.call_id)

    def hold(self, fact: facts.Held) -> None:
        self.held[fact.call_id] = fact
        self._forget_decision(fact.call_id)
        self.started.discard(fact.call_id)  # if it is held at the last moment, it has not run

    def decide(self, fact: facts.Decided) -> None:
        self._forget_decision(fact.call_id)
        self.decisions[fact.call_id] = fact
        if fact.arguments is not None:
            call = self.as_made[fact.call_id] = self.open[fact.call_id]
            self.open[call.id] = replace(call, arguments=fact.arguments).copy()

    def finish(self, fact: facts.ToolFinished) -> None:
        content = fact.content
        if fact.call_id in self.as_made:
            arguments = json.dumps(self.open[fact.call_id].arguments, ensure_ascii=False)
            content = prompts.CHANGED_ARGUMENTS.format(arguments=arguments) + content
        self.results[fact.call_id] = Message(
            "tool", content, fact.images, tool_call_id=fact.call_id, is_error=fact.is_error
        )

    def _forget_decision(self, call_id: str) -> None:
        self.decisions.pop(call_id, None)
        if call := self.as_made.pop(call_id, None):
            self.open[call_id] = call
