"""An agent's settings as one frozen value, so that nothing below `Agent` needs to know of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..context import Hooks
from ..core.budget.limits import Budget
from ..core.spec import Confidence
from ..models import Model
from ..request import ToolSchema
from ..thinking import EACH_STEP, ThinkingPolicy
from ..tools.output import Output
from ..tools.tool import BaseTool, ToolSource

Effort = str | ThinkingPolicy | Callable[..., Any] | None
Choice = str | Callable[..., Any]
"""A keyword, a tool's name, or a function to ask at each step."""


@dataclass(frozen=True, kw_only=True, slots=True)
class AgentConfig:
    name: str
    model: Model
    instructions: str
    tools: Mapping[str, BaseTool]
    tool_sources: tuple[ToolSource, ...]
    output: Output
    tool_choice: Choice
    effort: Effort
    budget: Budget
    approver: Callable[..., Any] | None
    hooks: tuple[Hooks, ...]
    allow_empty_answer: bool

    def family(self) -> Iterator[AgentConfig]:
        """This agent and its sub-agents, at any depth."""
        yield self
        for each in self.tools.values():
            if isinstance(each, SubAgent):
                yield from each.config().family()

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
    ) -> None:
        task = {"type": "string", "description": "All that it needs to know: it sees nothing else."}
        parameters = {"type": "object", "properties": {"task": task}, "required": ["task"]}
        schema = ToolSchema(name, description, parameters)
        super().__init__(schema, requires_approval=requires_approval)
        self.config = config


def level_of(effort: Effort) -> str | None:
    """The effort as a journal holds it."""
    if isinstance(effort, ThinkingPolicy):
        return effort.effort
    return EACH_STEP if callable(effort) else effort


def confidence_of(effort: Effort) -> Confidence:
    policy = effort if isinstance(effort, ThinkingPolicy) else ThinkingPolicy()
    return Confidence(policy.call_confidence, policy.answer_confidence)
