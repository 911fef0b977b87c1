"""What a user's code is told about the run that calls it, and the hooks that watch a run."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Generic

from typing_extensions import TypeVar

from .errors import ConfigError
from .messages import NO_USAGE, Message, ToolCall, Usage
from .request import Reply, Request

Deps = TypeVar("Deps", default=Any)


@dataclass(kw_only=True, slots=True)
class RunContext(Generic[Deps]):
    """Given to hooks, and to any tool or validator that has a parameter of this type."""

    deps: Deps
    run_id: str = ""
    agent: str = ""
    step: int = 0
    """How many steps the agent has taken."""
    usage: Usage = NO_USAGE
    call_id: str | None = None
    """In a tool: with `run_id`, a key that is the same if the call is run again."""
    context_window: int | None = None
    """In a tool: the model's, in tokens, if it is known. A result can be sized by it."""
    conversation_id: str | None = None
    user_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True, slots=True)
class RunState(RunContext[Deps]):
    """Given to a `tool_choice` or `reasoning_effort` function, and for a briefing."""

    messages: Sequence[Message] = ()

    @staticmethod
    def of(context: RunContext, messages: Sequence[Message]) -> RunState:
        values = {each.name: getattr(context, each.name) for each in fields(context)}
        return RunState(**values, messages=tuple(each.copy() for each in messages))


class Hooks:
    """Override any of these, as plain or async methods. Sub-agents are covered too.

    An exception stops the run, which can be resumed. Plain methods run on the event loop.
    """

    def before_request(self, context: RunContext, request: Request) -> Awaitable[None] | None:
        """Before each attempt is sent."""

    def after_reply(self, context: RunContext, reply: Reply) -> Awaitable[None] | None:
        """After each attempt, failed ones too, before anything is done with it."""

    def before_tool(
        self, context: RunContext, call: ToolCall
    ) -> Awaitable[str | None] | str | None:
        """Just before a call runs. Return a reason to refuse it: the model is told that."""

    def after_tool(
        self, context: RunContext, call: ToolCall, result: str
    ) -> Awaitable[str | None] | str | None:
        """Before a result is recorded. Return text to put in its place."""


def checked_hooks(hooks: Sequence[Hooks]) -> tuple[Hooks, ...]:
    if not isinstance(hooks, Sequence) or not all(isinstance(each, Hooks) for each in hooks):
        raise ConfigError("hooks must be a list of Hooks instances.")
    for each in hooks:
        for name in ("before_request", "after_reply", "before_tool", "after_tool"):
            method = getattr(each, name)
            if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
                raise ConfigError(f"The hook {name} is a generator, so it would never run.")
    return tuple(hooks)
