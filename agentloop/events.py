"""What a streamed run tells a front end."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from .messages import Cause, Remedy, ToolCall, Usage


@dataclass(frozen=True, kw_only=True, slots=True)
class _Event:
    agent: str
    path: str = ""
    """Empty for the agent that was run. For a sub-agent, the id of the call that started it."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


@dataclass(frozen=True, slots=True)
class ReasoningDelta(_Event):
    text: str
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True, slots=True)
class TextDelta(_Event):
    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class Discard(_Event):
    """Drop the answer text that this agent has shown since its last tool result or `Heard`."""

    type: Literal["discard"] = "discard"


@dataclass(frozen=True, slots=True)
class ToolCalled(_Event):
    call: ToolCall
    type: Literal["tool_call"] = "tool_call"


@dataclass(frozen=True, slots=True)
class ApprovalNeeded(_Event):
    call: ToolCall
    type: Literal["approval"] = "approval"


@dataclass(frozen=True, slots=True)
class ToolResult(_Event):
    call: ToolCall
    content: str
    is_error: bool
    type: Literal["tool_result"] = "tool_result"


@dataclass(frozen=True, slots=True)
class Heard(_Event):
    """A message that was sent during the run has joined it. What follows answers that too."""

    text: str
    type: Literal["heard"] = "heard"


@dataclass(frozen=True, slots=True)
class HandedOff(_Event):
    """`agent` has taken over."""

    type: Literal["handoff"] = "handoff"


@dataclass(frozen=True, slots=True)
class Retry(_Event):
    """A recovery. The fields are those of `Recovery`."""

    cause: Cause
    remedy: Remedy
    detail: str
    usage: Usage
    wasted_tokens: int
    type: Literal["retry"] = "retry"


@dataclass(frozen=True, slots=True)
class Spent(_Event):
    """An attempt is over. `total` is what the whole run has used, sub-agents included."""

    usage: Usage
    total: Usage
    type: Literal["usage"] = "usage"


@dataclass(frozen=True, slots=True)
class Done(_Event):
    run_id: str
    status: str
    stop_reason: str | None
    output: Any
    """The answer as JSON data."""
    error: str | None
    type: Literal["done"] = "done"


Event = (
    ReasoningDelta
    | TextDelta
    | Discard
    | ToolCalled
    | ApprovalNeeded
    | ToolResult
    | Heard
    | HandedOff
    | Retry
    | Spent
    | Done
)


def of_delta(kind: str, text: str, agent: str, path: str) -> Event:
    if kind == "discard":
        return Discard(agent=agent, path=path)
    return (TextDelta if kind == "text" else ReasoningDelta)(text, agent=agent, path=path)
