"""A run's entries, arranged for reading."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..core import facts
from ..core.record import Record, path_to
from ..core.state import State
from ..messages import NO_USAGE, Image, Recovery, ToolCall, Usage
from ..request import Reply

_FAILED_COMMAND = re.compile(r"(?:\[|ended with )exit code (-?[1-9]\d*)\.?\]\Z")
_FAILED_CHECK = re.compile(r"^The check `.*` (?:fails|times out)", re.MULTILINE)
_COMMAND_TOOLS, _EDIT_TOOLS = ("shell", "read_process"), ("edit_file", "write_file")


class Note(NamedTuple):
    """Something that changed a run's course between two requests."""

    text: str
    detail: str = ""
    is_error: bool = False


@dataclass
class Attempt:
    request: facts.Requested
    at: float
    before: list[Recovery]
    """The recoveries that led to it."""
    notes: list[Note]
    told: str
    """What the model was told with it, beside the conversation."""
    reply: Reply | None = None
    seconds: float = 0

    @property
    def usage(self) -> Usage:
        return self.reply.usage if self.reply else NO_USAGE

    @property
    def has_failed(self) -> bool:
        """A setting that the server refused, and that was then left out, is no failure."""
        return bool(self.reply and self.reply.fault and self.reply.fault.kind != "adapted")


@dataclass
class Call:
    call: ToolCall
    result: str | None = None
    images: tuple[Image, ...] = ()
    is_error: bool = False
    approval: str = ""
    as_made: ToolCall | None = None
    """The model's own, if an approval changed the arguments."""
    at: float | None = None
    seconds: float | None = None
    agent: Timeline | None = None

    @property
    def failure(self) -> str:
        """In a few words. A command that fails is no error of its tool's, but is worth finding."""
        result, name = self.result or "", self.call.name
        if name in _COMMAND_TOOLS and (found := _FAILED_COMMAND.search(result[-60:])):
            return f"exit code {found[1]}"
        if name in _EDIT_TOOLS and _FAILED_CHECK.search(result):
            return "the check fails"
        return "error" * self.is_error


@dataclass
class Step:
    attempts: list[Attempt] = field(default_factory=list)
    text: str = ""
    calls: dict[str, Call] = field(default_factory=dict)
    accepted: bool = False
    agent: str = ""
    """Who took it."""
    objection: str = ""
    """Why its text was not taken as the answer."""

    @property
    def sub_agents(self) -> list[Timeline]:
        return [call.agent for call in self.calls.values() if call.agent]

    @cached_property
    def usage(self) -> Usage:
        """With that of its sub-agents."""
        own = (attempt.usage for attempt in self.attempts)
        return sum((*own, *(agent.state.usage for agent in self.sub_agents)), NO_USAGE)

    @cached_property
    def errors(self) -> int:
        """With those of its sub-agents."""
        notes = (note for attempt in self.attempts for note in attempt.notes)
        return (
            sum(attempt.has_failed for attempt in self.attempts)
            + sum(note.is_error for note in notes)
            + sum(
                bool(call.failure) and not _has_failed(call.agent) for call in self.calls.values()
            )
            + sum(agent.errors for agent in self.sub_agents)
            + bool(self.objection)
        )


@dataclass
class Timeline:
    state: State
    status: str
    steps: list[Step] = field(default_factory=list)
    last_notes: list[Note] = field(default_factory=list)
    """Those that no request has followed."""

    @property
    def last_recoveries(self) -> list[Recovery]:
        return self.state.new_recoveries

    @property
    def errors(self) -> int:
        notes = sum(note.is_error for note in self.last_notes)
        return sum(step.errors for step in self.steps) + notes + self.has_a_bad_ending

    @property
    def has_a_bad_ending(self) -> bool:
        """Unless it only repeats the fault of the last request."""
        is_told = bool(self.steps) and self.steps[-1].attempts[-1].has_failed
        return self.status in ("failed", "interrupted") and not is_told


def _has_failed(agent: Timeline | None) -> bool:
    return bool(agent and agent.status == "failed")


def timeline(source: Record) -> Timeline:
    record, agents = Record(source.run_id, earlier=source.earlier), dict[str, Timeline]()
    calls = dict[str, Call]()
    for entry in source.entries:
        path, at, fact = entry
        if isinstance(fact, facts.Started):
            record.add(entry)
            agents[path] = Timeline(record.states[path], source.status(path))
            if path:
                calls[path].agent = agents[path]
            continue
        _add_notes(agents, path, fact)
        if isinstance(fact, facts.Requested):
            _add_attempt(agents[path], fact, at)
        record.add(entry)
        if steps := agents[path].steps:
            _add_to_step(steps[-1], agents[path].state, fact, at)
        if isinstance(fact, facts.Accepted):
            calls |= {path_to(path, call_id): call for call_id, call in steps[-1].calls.items()}
    for agent in agents.values():
        unheard = agent.state.unheard
        agent.last_notes += [Note(f"Sent, and not yet heard: {each.content}") for each in unheard]
    return agents[""]


def _add_notes(agents: dict[str, Timeline], path: str, fact: facts.Fact) -> None:
    """Before the fact is folded in, which would clear what it follows."""
    state, notes = agents[path].state, agents[path].last_notes
    match fact:
        case facts.Heard():
            notes += [Note(f"The user said: {each.content}") for each in state.unheard]
        case facts.HandedOff(agent, model, instructions, briefing=briefing):
            told = "\n\n".join(filter(None, (instructions, briefing)))
            notes.append(Note(f"Handed off to {agent} on {model}", told))
        case facts.Chosen(tool_choice, effort):
            choice = f"tool_choice {tool_choice}" if tool_choice else f"effort {effort}"
            notes.append(Note(f"Chosen for this step: {choice}"))
        case facts.Compacted(only_reasoning=True):
            notes.append(Note("Earlier reasoning is no longer sent."))
        case facts.Resumed():
            notes.append(_resumed_after(state))


def _resumed_after(state: State) -> Note:
    if not state.ended:
        return Note("Resumed after its process was killed.", is_error=True)
    how = {"paused": "paused", "cancelled": "was cancelled", "failed": "failed"}
    why = how.get(state.ended.status, f"wrapped up ({state.stop_reason})")
    return Note(f"Resumed after it {why}.", state.ended.message, bool(state.ended.error))


def _add_attempt(agent: Timeline, request: facts.Requested, at: float) -> None:
    if not agent.steps or agent.steps[-1].accepted:
        agent.steps.append(Step(agent=agent.state.agent))
    earlier, told = agent.steps[-1].attempts, agent.state.turn.note
    is_new = all(attempt.told != told for attempt in earlier)
    earlier.append(Attempt(request, at, agent.last_recoveries, agent.last_notes, told * is_new))
    agent.last_notes = []


def _add_to_step(step: Step, state: State, fact: facts.Fact, at: float) -> None:
    match fact:
        case facts.Replied(reply):
            attempt = step.attempts[-1]
            attempt.reply, attempt.seconds = reply, at - attempt.at
        case facts.Accepted():
            message = state.steps[-1].message
            step.accepted, step.text = True, message.content
            step.calls = {call.id: Call(call) for call in message.tool_calls}
        case facts.Checked(objection, check_failed=has_failed):
            objection = objection or "The work is still not done." * has_failed
            if call := next((each for each in step.calls.values() if each.result is None), None):
                call.result, call.is_error = objection or "Accepted.", bool(objection)
            else:
                step.objection = objection
        case _:
            _add_to_calls(step.calls, fact, at)


def _add_to_calls(calls: dict[str, Call], fact: facts.Fact, at: float) -> None:
    match fact:
        case facts.Held(call_id):
            call = calls[call_id]
            call.approval, call.call, call.as_made = (
                "awaits approval",
                call.as_made or call.call,
                None,
            )
        case facts.Decided(call_id, approved) if calls[call_id].approval:
            call = calls[call_id]
            call.approval, made = "approved" if approved else "denied", call.as_made or call.call
            call.call, call.as_made = made, None
            if fact.arguments is not None:
                call.approval += " with other arguments"
                call.call, call.as_made = replace(made, arguments=fact.arguments), made
        case facts.ToolStarted(call_id):
            calls[call_id].at = at
        case facts.ToolFinished(call_id, content, is_error, images):
            call = calls[call_id]
            call.result, call.is_error, call.images = content, is_error, images
            call.seconds = None if call.at is None else at - call.at


def describe_recovery(cause: str, remedy: str, usage: Usage, wasted_tokens: int) -> str:
    words = f"{cause} → {remedy}".replace("_", " ")
    if not usage.total_tokens:
        return words
    spent = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    cost = f", {describe_cost(usage.cost)}" if usage.cost else ""
    return f"{words} ({spent}{cost}; {usage.total_tokens - wasted_tokens:,} kept)"


def describe_cost(cost: float) -> str:
    return f"${cost:.4f}" if cost >= 0.001 else f"${cost:.6f}"


def describe_usage(usage: Usage) -> str:
    roughly, split = "~" * usage.totals_estimated, "~" * usage.estimated
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    words = (
        f"{roughly}{usage.input_tokens:,} tokens in{cached}, {roughly}{usage.output_tokens:,} out"
    )
    words += f" ({split}{usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return words + (f" · {describe_cost(usage.cost)}" if usage.cost else "")
