"""An agent as the core sees it: data, with none of the user's code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from typing_extensions import TypedDict

from ..messages import Message
from ..request import ModelInfo, ToolSchema
from ..thinking import ThinkingPolicy
from .facts import HandedOff, Started

FINAL_RESULT = "final_result"
LOAD_TOOLS = "load_tools"
KEYWORD_CHOICES = ("auto", "none", "required")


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
    tools_may_change: bool = False
    """Or its instructions. It is then described again before each step."""

    def start(
        self, messages: Sequence[Message], overrides: Overrides, labels: dict[str, Any], trace: str
    ) -> Started:
        return Started(
            agent=self.name,
            model=self.models[0].name,
            instructions=self.instructions,
            messages=tuple(messages),
            budget=overrides.get("budget", self.budget),
            tool_choice=overrides.get("tool_choice", self.tool_choice),
            effort=overrides.get("effort", self.effort),
            labels=labels,
            traceparent=trace,
            needs=overrides.get("needs", ()),
            turn=overrides.get("turn", 0),
            owner=overrides.get("owner", ""),
        )

    def take_over(self, briefing: str) -> HandedOff:
        model = self.models[0].name
        return HandedOff(
            self.name, model, self.instructions, self.tool_choice, self.effort, briefing
        )

    @cached_property
    def system(self) -> tuple[Message, ...]:
        return (Message("system", self.instructions),) if self.instructions else ()

    @cached_property
    def schemas(self) -> tuple[ToolSchema, ...]:
        own = tuple(tool.schema for tool in self.tools.values() if tool.is_loaded)
        return (*own, self.output) if self.output else own
