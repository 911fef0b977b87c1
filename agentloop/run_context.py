"""What a user's code is told about the run that calls it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Generic

from typing_extensions import TypeVar

from .messages import Message, Usage

Deps = TypeVar("Deps", default=Any)


@dataclass(kw_only=True, slots=True)
class RunContext(Generic[Deps]):
    """Given to hooks, and to any tool or validator that has a parameter of this type."""

    deps: Deps
    run_id: str = ""
    agent: str = ""
    step: int = 0
    """How many steps the agent has taken."""
    usage: Usage = field(default_factory=Usage)
    call_id: str | None = None
    """In a tool: with `run_id`, a key that is the same if the call is run again."""
    conversation_id: str | None = None
    user_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True, slots=True)
class RunState(RunContext[Deps]):
    """Given to a `tool_choice` function."""

    messages: Sequence[Message] = ()

    @staticmethod
    def of(context: RunContext, messages: Sequence[Message]) -> RunState:
        values = {each.name: getattr(context, each.name) for each in fields(context)}
        return RunState(**values, messages=tuple(messages))
