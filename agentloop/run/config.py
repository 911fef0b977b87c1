"""An agent's settings as one frozen value, so that nothing below `Agent` needs to know of it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..context import Hooks, RunContext
from ..core import prompts
from ..core.budget.limits import Budget
from ..core.spec import Confidence
from ..errors import ConfigError
from ..models import Model
from ..request import ToolSchema
from ..thinking import EACH_STEP, ThinkingPolicy
from ..tools.output import Output
from ..tools.tool import BaseTool, ToolSource

Level = Literal["auto", "none", "minimal", "low", "medium", "high", "xhigh", "max"]
Effort = Level | ThinkingPolicy | Callable[..., Level | Awaitable[Level | None] | None] | None
Choice = str | Callable[..., Any]
"""A keyword, a tool's name, or a function to ask at each step."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentConfig:
    name: str
    model: Model
    instructions: str | Callable[..., Any]
    tools: Mapping[str, BaseTool]
    tool_sources: tuple[ToolSource, ...]
    output: Output
    tool_choice: Choice
    effort: Effort
    budget: Budget
    approver: Callable[..., Any] | None
    hooks: tuple[Hooks, ...]
    allow_empty_answer: bool
    needs_deps: bool = False

    def family(self) -> Iterator[AgentConfig]:
        """This agent, its sub-agents and those that it hands off to, at any depth."""
        yield self
        yield from _reached_from(self, SubAgent, HandOff).values()

    def member(self, name: str) -> AgentConfig:
        """This agent, or the one that its run has been handed off to."""
        if name in ("", self.name):
            return self
        found = [each for each in _reached_from(self, HandOff).values() if each.name == name]
        if len(found) != 1:
            many = "several agents" if found else "no agent"
            raise ConfigError(f"{self.name!r} can hand off to {many} named {name!r}.")
        return replace(found[0].under(self), budget=self.budget)

    def can_hand_to(self, name: str) -> bool:
        return any(each.name == name for each in _reached_from(self, HandOff).values())

    def who_needs_deps(self) -> str | None:
        return next((each.name for each in self.family() if each.needs_deps), None)

    def under(self, other: AgentConfig) -> AgentConfig:
        """As part of another's run, which no agent in it may get around the hooks of."""
        hooks = (*(each for each in other.hooks if each not in self.hooks), *self.hooks)
        return replace(self, hooks=hooks, approver=self.approver or other.approver)

    def models(self) -> Iterator[Model]:
        """Its model, then the fallbacks."""
        model: Model | None = self.model
        while model:
            yield model
            model = model.fallback


class SubAgent(BaseTool):
    """What `Agent.as_tool` returns. The loop runs it, inside the parent's run."""

    is_agent = True

    def __init__(
        self,
        config: Callable[[], AgentConfig],
        name: str,
        description: str,
        requires_approval: bool,
        enabled: Callable[..., Any] | None,
    ) -> None:
        task = {"type": "string", "description": "All that it needs to know: it sees nothing else."}
        parameters = {"type": "object", "properties": {"task": task}, "required": ["task"]}
        schema = ToolSchema(name, description, parameters)
        super().__init__(schema, requires_approval=requires_approval, enabled=enabled)
        self.config = config


class HandOff(BaseTool):
    """It runs as any tool does, hooks included. The core then sees that it has, and hands over."""

    def __init__(self, config: Callable[[], AgentConfig], agent: str, description: str) -> None:
        name = f"transfer_to_{re.sub(r'[^A-Za-z0-9_-]', '_', agent)}"[:64]
        about = f"Hand the conversation over to {agent}. {description}".strip()
        schema = ToolSchema(name, about, {"type": "object", "properties": {}})
        super().__init__(schema, idempotent=True, sequential=True)
        self.config, self.spec = config, replace(self.spec, hands_to=agent)

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        return partial(prompts.TAKEN_OVER.format, agent=self.spec.hands_to)


def _reached_from(
    first: AgentConfig, *kinds: type[SubAgent | HandOff]
) -> dict[object, AgentConfig]:
    """Each agent once, since hand-offs may lead in a circle."""
    found, waiting = dict[object, AgentConfig](), [first]
    while waiting:
        for each in waiting.pop().tools.values():
            if isinstance(each, kinds) and each.config not in found:
                found[each.config] = each.config()
                waiting.append(found[each.config])
    return found


def level_of(effort: Effort) -> str | None:
    """The effort as a journal holds it."""
    if isinstance(effort, ThinkingPolicy):
        return effort.effort
    return EACH_STEP if callable(effort) else effort


def confidence_of(effort: Effort) -> Confidence:
    policy = effort if isinstance(effort, ThinkingPolicy) else ThinkingPolicy()
    return Confidence(policy.call_confidence, policy.answer_confidence)
