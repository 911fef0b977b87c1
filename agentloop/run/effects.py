"""What the loop asks a runtime to do, as data, each with the type of its result.

All but `deps` can be written as JSON, so on Temporal each is an activity. Their names, and the
order in which the loop performs them, are part of every workflow's history.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from ..context import RunContext, RunState
from ..core import facts
from ..core.spec import AgentSpec, Briefing
from ..messages import ToolCall
from ..request import Reply, Request

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class Effect(Generic[T]):
    name: ClassVar[str]
    context: RunContext


@dataclass(eq=False, repr=False)
class Callback(Effect[T]):
    """An effect that is the user's own code, and so must be held to the run's time limit."""

    seconds: float | None = field(kw_only=True)


@dataclass(eq=False, repr=False)
class Describe(Effect[AgentSpec]):
    """Of the agent that `context` names, which all later effects are then for."""

    name = "describe"
    need_price: bool
    tools_asked_for: tuple[str, ...] = ()
    seconds: float | None = None


@dataclass(eq=False, repr=False)
class Brief(Callback[Briefing]):
    name = "brief"
    context: RunState
    task: str


@dataclass(eq=False, repr=False)
class Ask(Effect[facts.Replied]):
    name = "ask"
    request: Request


@dataclass(eq=False, repr=False)
class Choose(Callback[str]):
    name = "choose"
    context: RunState


@dataclass(eq=False, repr=False)
class ChooseEffort(Callback[str]):
    name = "choose_effort"
    context: RunState


@dataclass(eq=False, repr=False)
class NeedsApproval(Callback[bool | facts.ToolFinished]):
    """Gives the call's result instead, if its arguments are not valid."""

    name = "needs_approval"
    call: ToolCall


@dataclass(eq=False, repr=False)
class Approve(Effect[facts.Decided | None]):
    """Waits for a person, which is not the run's time. None pauses the run."""

    name = "approve"
    call: ToolCall


@dataclass(eq=False, repr=False)
class CheckArguments(Callback[str | None]):
    """Gives what is wrong with them, if anything is."""

    name = "check_arguments"
    call: ToolCall


@dataclass(eq=False, repr=False)
class RunTool(Effect[facts.ToolFinished | None]):
    """Gives None, and runs nothing, if the call is not approved and turns out to need it."""

    name = "run_tool"
    call: ToolCall
    is_approved: bool
    seconds: float | None


@dataclass(eq=False, repr=False)
class Check(Callback[facts.Checked]):
    name = "check"
    answer: str | dict[str, Any]


@dataclass(eq=False, repr=False)
class CheckWork(Effect[str | None]):
    """Gives the reason why the work is not done, if there is one. Running out of time is one."""

    name = "check_work"
    context: RunState
    seconds: float | None


@dataclass(eq=False, repr=False)
class BeforeRequest(Callback[None]):
    name = "before_request"
    request: Request


@dataclass(eq=False, repr=False)
class AfterReply(Callback[None]):
    name = "after_reply"
    reply: Reply


@dataclass(eq=False, repr=False)
class BeforeTool(Callback[str | None]):
    """Gives a reason to refuse the call, if a hook has one."""

    name = "before_tool"
    call: ToolCall


@dataclass(eq=False, repr=False)
class AfterTool(Callback[facts.ToolFinished]):
    name = "after_tool"
    call: ToolCall
    result: facts.ToolFinished


ALL: tuple[type[Effect[Any]], ...] = (
    Describe, Brief, Ask, Choose, ChooseEffort, NeedsApproval, Approve, CheckArguments, RunTool,
    Check, CheckWork, BeforeRequest, AfterReply, BeforeTool, AfterTool,
)  # fmt: skip
