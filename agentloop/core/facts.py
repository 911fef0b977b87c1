"""Everything that can happen in a run.

These are the journal's format: a stored name or field never changes its meaning. Decisions are
facts too, so an old journal folds to the same state under a release that would decide otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..messages import Cause, Image, Message, Recovery, ToolCall
from ..request import ModelInfo, Reply, Trial

Status = Literal["completed", "paused", "wrapped_up", "failed", "cancelled"]
Keep = Literal["reply", "trace", "draft", "nothing"]


@dataclass(frozen=True, slots=True)
class Started:
    agent: str
    model: str
    instructions: str
    messages: tuple[Message, ...]
    """The history, then the prompt."""
    budget: dict[str, Any]
    tool_choice: str | None
    effort: str | None
    labels: dict[str, Any] = field(default_factory=dict)
    """`conversation_id`, `user_id` and `metadata`."""
    traceparent: str = ""
    needs: tuple[str, ...] = ()
    """What it was given that no journal can hold, and a resume must give again: "deps", "pool"."""
    turn: int = 0
    """Its number in a stored conversation, from 1. The earlier turns' runs hold its history."""
    owner: str = ""
    """The agent that was run, if an earlier turn was handed off to this one."""
    owes_work: bool = False
    """Its briefing showed that the first step must call a tool."""


@dataclass(frozen=True, slots=True)
class Resumed:
    budget: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Chosen:
    """What a `tool_choice` function, or a `reasoning_effort` function, asked of this step."""

    tool_choice: str | None = None
    effort: str | None = None


@dataclass(frozen=True, slots=True)
class Requested:
    max_tokens: int
    prompt_tokens: int
    weight: int
    """The prompt's estimated tokens, before any correction, to compare with the server's count."""
    model: str
    continues: bool = False
    """The model's own earlier output was sent as a prefill."""
    plain: bool = True
    """Nothing was added to the conversation: no note and no prefill."""
    summary_before: int | None = None
    """This request asks for a summary of the messages before that position."""
    trial: Trial | None = None


@dataclass(frozen=True, slots=True)
class Replied:
    reply: Reply
    traits: ModelInfo | None = None
    """What is known of the model now, if the attempt changed it."""


@dataclass(frozen=True, slots=True)
class Recovered:
    recovery: Recovery
    keep: Keep = "draft"
    """What the next attempt builds on: this reply, its trace, the earlier ones, or none."""
    note: str | None = None
    """Said to the model with the step's next requests, and not kept in the conversation."""
    max_tokens: int | None = None
    window: int | None = None
    trace_length: int | None = None
    """How many characters of a closed thought are kept, so that its repeats are left out."""
    opening: str = ""
    """The words that a thought is begun with, for a model that left it out."""


@dataclass(frozen=True, slots=True)
class Compacted:
    """The outgoing conversation shrinks. Positions count in it, not in the full history."""

    how: Literal["mask", "summary", "clip"]
    before: int
    summary: str = ""
    characters: int = 0
    only_reasoning: bool = False
    """A mask that leaves results as they are."""
    earlier: int = 0
    """How many messages are of earlier turns, so that even the user's words in them may go."""
    spared: int = 0
    """How many messages follow `before`, if later turns are to start from this too."""


@dataclass(frozen=True, slots=True)
class Accepted:
    """The last reply is the step's message."""

    printed: tuple[ToolCall, ...] = ()
    """Calls that were read out of its text."""
    text: str | None = None
    """Its text without those calls, or without the sentence that a limit cut."""
    cut_by: Cause | None = None
    """The limit that ended the run during this answer."""


@dataclass(frozen=True, slots=True)
class Held:
    """A call waits for a decision. Any earlier one on it no longer counts."""

    call_id: str
    folder: str = ""
    """Where it would act. Empty means that this is not known."""


@dataclass(frozen=True, slots=True)
class Decided:
    """Someone's decision. One that follows no `Held` is no approval: see `approval`."""

    call_id: str
    approved: bool
    reason: str = ""
    arguments: dict[str, Any] | None = None
    """It is approved with these, in place of the model's."""


@dataclass(frozen=True, slots=True)
class ToolStarted:
    call_id: str
    taken_back: bool = False
    """The run was stopped while the last such fact was being stored, so the call did not begin."""


@dataclass(frozen=True, slots=True)
class ToolFinished:
    call_id: str
    content: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    invalid: bool = False
    """The call itself was wrong, so it satisfies no forced choice."""


@dataclass(frozen=True, slots=True)
class Checked:
    """The answer was validated. With an `objection`, it goes back to the model."""

    objection: str | None = None
    output: str | None = None
    """A structured answer's validated value, as JSON."""
    check_failed: bool = False
    """The work is not done. With no `objection`, the run ends unfinished."""


@dataclass(frozen=True, slots=True)
class Sent:
    """The user said this while the agent worked."""

    text: str


@dataclass(frozen=True, slots=True)
class Heard:
    """All that was sent joins the conversation."""


@dataclass(frozen=True, slots=True)
class HandedOff:
    """Another agent takes over the run."""

    agent: str
    model: str
    instructions: str
    tool_choice: str | None
    effort: str | None
    briefing: str = ""


@dataclass(frozen=True, slots=True)
class Ended:
    status: Status
    error: Literal["budget", "model", "config", "other"] | None = None
    message: str = ""


Fact = (
    Started
    | Resumed
    | Chosen
    | Requested
    | Replied
    | Recovered
    | Compacted
    | Accepted
    | Held
    | Decided
    | ToolStarted
    | ToolFinished
    | Checked
    | Sent
    | Heard
    | HandedOff
    | Ended
)


class Entry(NamedTuple):
    """A fact, when it happened, and to which agent: "" or the call ids that lead to a sub-agent."""

    path: str
    at: float
    fact: Fact
