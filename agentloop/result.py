"""What a run gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from .core.conversation import said_so_far
from .core.record import Record, Status
from .core.step import Step
from .errors import AgentError, BudgetExhausted, ConfigError, ModelError
from .history import Messages
from .messages import Recovery, ToolCall, Usage
from .util.text import counted

OutputT = TypeVar("OutputT", default=str)
_ERRORS = {"budget": BudgetExhausted, "model": ModelError, "config": ConfigError}
_WHY: dict[str | None, str] = {
    "loop": "the same calls kept giving the same results. Check the tools and the task",
    "check_failed": "its check kept failing. Resume it to try again",
}


@dataclass(frozen=True)
class Result(Generic[OutputT]):
    output: OutputT
    """The answer. None if the run is paused, failed or cancelled."""
    status: Status
    """Only a journal, or a stream's `partial`, shows "running" and "interrupted"."""
    stop_reason: str | None
    """Why it wrapped up: "total_tokens", "cost", "seconds", "steps", "loop" or "check_failed"."""
    usage: Usage
    run_id: str
    pending: list[ToolCall]
    recoveries: list[Recovery]
    """Those of sub-agents too."""
    overshoot: dict[str, float]
    """By how much each limit was passed, which takes a prompt far denser than estimated."""
    reasoning: str = field(repr=False)
    steps: list[Step] = field(repr=False)
    messages: Messages = field(repr=False)
    agent: str = ""
    """The name of the agent that had the run last, after any hand-offs."""


def result_of(record: Record, parse: Callable[[Any], Any]) -> Result[Any]:
    state = record.root
    status = record.status()
    return Result(
        output=parse(state.answer) if status in ("completed", "wrapped_up") else None,
        status=status,
        stop_reason=state.stop_reason,
        usage=state.usage,
        run_id=record.run_id,
        pending=record.pending(),
        recoveries=[recovery for each in record.states.values() for recovery in each.recoveries],
        overshoot=state.overshoot,
        reasoning="".join(state.traces),
        steps=list(state.steps),
        messages=Messages(said_so_far(state)),
        agent=state.agent,
    )


def returned_or_raised(
    record: Record, parse: Callable[[Any], Any], on_limit: str | None = None
) -> Result[Any]:
    result, state = result_of(record, parse), record.root
    endings = (each.ended for each in record.states.values() if each.ended)
    bad_approval = next((each for each in endings if each.status == "paused" and each.error), None)
    if ended := state.ended if result.status == "failed" else bad_approval:
        error = _ERRORS.get(ended.error or "", AgentError)(ended.message)
    elif result.status == "wrapped_up" and (on_limit or state.budget.on_limit) == "raise":
        why = _WHY.get(
            state.stop_reason, f"its {state.stop_reason} limit was near. Raise the limit"
        )
        error = BudgetExhausted(
            f"The run wrapped up early, after {counted(len(state.steps), 'step')} and "
            f"{state.usage.total_tokens:,} tokens, because {why}, or take its unfinished answer "
            "from this error's .result.output (or with Budget(on_limit='return'))."
        )
    else:
        return result
    error.result = result
    raise error
