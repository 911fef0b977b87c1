"""A run's entries, arranged for reading."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field

from ..core import facts
from ..core.record import Record, path_to
from ..core.state import State
from ..messages import Recovery, ToolCall, Usage
from ..request import Reply


@dataclass
class Attempt:
    limit: int
    at: float
    is_summary: bool
    before: list[Recovery]
    """The recoveries that led to it."""
    trial: str | None = None
    reply: Reply = field(default_factory=Reply)
    seconds: float = 0


@dataclass
class Call:
    call: ToolCall
    result: str | None = None
    is_error: bool = False
    approval: str = ""
    at: float | None = None
    seconds: float | None = None
    agent: Timeline | None = None


@dataclass
class Step:
    attempts: list[Attempt] = field(default_factory=list)
    text: str = ""
    calls: dict[str, Call] = field(default_factory=dict)
    accepted: bool = False
    after: list[str] = field(default_factory=list)
    """What changed the run's course just before it: the user's messages, or a hand-off."""


@dataclass
class Timeline:
    state: State
    status: str
    steps: list[Step] = field(default_factory=list)

    @property
    def last_recoveries(self) -> list[Recovery]:
        """Those that no request followed."""
        return self.state.new_recoveries


def timeline(source: Record) -> Timeline:
    record, agents = Record(source.run_id, earlier=source.earlier), dict[str, Timeline]()
    calls, news = dict[str, Call](), defaultdict[str, list[str]](list)
    for entry in source.entries:
        path, at, fact = entry
        unreported = agents[path].last_recoveries if path in agents else []
        news[path] += _news(record, entry)
        record.add(entry)
        state = record.states[path]
        steps = agents.setdefault(path, Timeline(state, source.status(path))).steps
        match fact:
            case facts.Started() if path:
                calls[path].agent = agents[path]
            case facts.Requested():
                if not steps or steps[-1].accepted:
                    steps.append(Step())
                steps[-1].after += news.pop(path)
                is_summary = fact.summary_before is not None
                steps[-1].attempts.append(
                    Attempt(fact.max_tokens, at, is_summary, unreported, fact.trial)
                )
            case facts.Replied(reply):
                attempt = steps[-1].attempts[-1]
                attempt.reply, attempt.seconds = reply, at - attempt.at
            case facts.Accepted():
                step, message = steps[-1], state.steps[-1].message
                step.accepted, step.text = True, message.content
                step.calls = {call.id: Call(call) for call in message.tool_calls}
                calls |= {path_to(path, call_id): call for call_id, call in step.calls.items()}
            case _ if steps:
                _add_to_calls(steps[-1].calls, fact, at)
    return agents[""]


def _news(record: Record, entry: facts.Entry) -> list[str]:
    match entry.fact:
        case facts.Heard():
            return [f"The user said: {each.content}" for each in record.states[entry.path].unheard]
        case facts.HandedOff(agent, model):
            return [f"Handed off to {agent} on {model}"]
    return []


def _add_to_calls(calls: dict[str, Call], fact: facts.Fact, at: float) -> None:
    match fact:
        case facts.Held(call_id):
            calls[call_id].approval = "awaits approval"
        case facts.Decided(call_id, approved) if calls[call_id].approval:
            calls[call_id].approval = "approved" if approved else "denied"
            if fact.arguments is not None:
                calls[call_id].approval += f" with {json.dumps(fact.arguments, ensure_ascii=False)}"
        case facts.ToolStarted(call_id):
            calls[call_id].at = at
        case facts.ToolFinished(call_id, content, is_error):
            call = calls[call_id]
            call.result, call.is_error = content, is_error
            call.seconds = None if call.at is None else at - call.at
        case facts.Checked(objection):
            for call in calls.values():
                if call.result is None:
                    call.result, call.is_error = objection or "Accepted.", bool(objection)


def describe_recovery(cause: str, remedy: str, usage: Usage, wasted_tokens: int) -> str:
    words = f"{cause} → {remedy}".replace("_", " ")
    if not usage.total_tokens:
        return words
    spent = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    cost = f", ${usage.cost:.4f}" if usage.cost else ""
    return f"{words} ({spent}{cost}; {usage.total_tokens - wasted_tokens:,} kept)"


def describe_usage(usage: Usage) -> str:
    roughly, split = "~" * usage.totals_estimated, "~" * usage.estimated
    words = f"{roughly}{usage.input_tokens:,} tokens in, {roughly}{usage.output_tokens:,} out"
    words += f" ({split}{usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return words + (f" · ${usage.cost:.4f}" if usage.cost else "")
