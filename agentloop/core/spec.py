"""An agent as the core sees it: data, with none of the user's code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from propcache import cached_property
from typing_extensions import TypedDict

from ..messages import Message
from ..request import ModelInfo, ToolSchema
from ..thinking import ThinkingPolicy
from . import prompts
from .facts import HandedOff, Started

FINAL_RESULT = "final_result"
LOAD_TOOLS = "load_tools"
KEYWORD_CHOICES = ("auto", "none", "required")
_TOOLS_PREAMBLE = 64  # how a template says to call them


@dataclass(frozen=True)
class ToolSpec:
    schema: ToolSchema
    may_need_approval: bool = False
    idempotent: bool = False
    sequential: bool = False
    is_agent: bool = False
    polls: bool = False
    folder: str = ""
    """The root that it acts in, if that is not the working directory."""
    is_loaded: bool = True
    """If not, it can be called, but its schema is not sent."""
    hands_to: str = ""
    """The agent that takes over once it has run."""


@dataclass(frozen=True)
class Confidence:
    call: float = ThinkingPolicy.call_confidence
    answer: float = ThinkingPolicy.answer_confidence


@dataclass(frozen=True)
class Briefing:
    """What a toolkit has found out for a model, before its first step."""

    text: str = ""
    owes_work: bool = False
    """Words alone cannot do the task, so the first step is to call a tool."""


NO_BRIEFING = Briefing()


class Overrides(TypedDict, total=False):
    """The settings that one run starts with, in place of its agent's."""

    budget: dict[str, Any]
    tool_choice: str
    effort: str | None
    needs: tuple[str, ...]
    turn: int
    agent: str
    """The one to start, where an earlier turn was handed off."""
    owner: str


@dataclass(frozen=True)
class AgentSpec:
    name: str
    instructions: str
    models: tuple[ModelInfo, ...]
    """The model, then its fallbacks."""
    tools: dict[str, ToolSpec]
    output: ToolSchema | None
    budget: dict[str, Any]
    tool_choice: str | None
    """None when a function chooses before each step."""
    effort: str | None
    checks_answers: bool = False
    has_hooks: bool = False
    unpriced: tuple[str, ...] = ()
    """The models with no known price that it or its sub-agents may use."""
    allows_empty_answer: bool = False
    confidence: Confidence = Confidence()
    has_briefing: bool = False
    checks_work: bool = False
    usual_allowance: int | None = None
    """What its toolkits let a step think, where nothing else would end a thought."""
    tools_may_change: bool = False
    """Or its instructions. It is then described again before each step."""

    def start(
        self,
        messages: Sequence[Message],
        overrides: Overrides,
        labels: dict[str, Any],
        trace: str,
        briefing: Briefing = NO_BRIEFING,
    ) -> Started:
        *history, task = messages
        if briefing.text:
            task = replace(task, content=task.content + prompts.BRIEFING + briefing.text)
        return Started(
            agent=self.name,
            model=self.models[0].name,
            instructions=self.instructions,
            messages=(*history, task),
            budget=overrides.get("budget", self.budget),
            tool_choice=overrides.get("tool_choice", self.tool_choice),
            effort=overrides.get("effort", self.effort),
            labels=labels,
            traceparent=trace,
            needs=overrides.get("needs", ()),
            turn=overrides.get("turn", 0),
            owner=overrides.get("owner", ""),
            owes_work=briefing.owes_work,
        )

    def take_over(self, briefing: Briefing) -> HandedOff:
        model = self.models[0].name
        return HandedOff(
            self.name, model, self.instructions, self.tool_choice, self.effort, briefing.text
        )

    @cached_property
    def system(self) -> tuple[Message, ...]:
        return (Message("system", self.instructions),) if self.instructions else ()

    @cached_property
    def schemas(self) -> tuple[ToolSchema, ...]:
        own = tuple(tool.schema for tool in self.tools.values() if tool.is_loaded)
        return (*own, self.output) if self.output else own

    @cached_property
    def tools_estimate(self) -> int:
        return tools_estimate(self.schemas)


def tools_estimate(tools: tuple[ToolSchema, ...]) -> int:
    return sum(tool.estimated_tokens for tool in tools) + (_TOOLS_PREAMBLE if tools else 0)
