"""How hard a step thinks: the effort that is asked for, and the allowance that stands in for it."""

from __future__ import annotations

import math

from ..thinking import ALLOWANCES, AUTO, EACH_STEP, SERVERS_OWN
from .budget.limits import Budget
from .spec import AgentSpec
from .state import State


def effort_of(state: State) -> str | None:
    """A level, "auto", or None to leave it to the server."""
    effort = state.turn.effort or state.effort
    return None if effort in (EACH_STEP, SERVERS_OWN) else effort


def has_gone_wrong(state: State) -> bool:
    """Whether this step follows a failed tool, a rejected answer or a complaint."""
    has_failed = state.messages[-1].role == "tool" and any(
        result.is_error for step in state.steps[-1:] for result in step.results
    )
    return bool(has_failed or state.objections or state.turn.note)


def effort_to_send(state: State, has_trials: bool) -> str | None:
    """With no way to try an outcome, "auto" goes by what came last. Good results need little."""
    effort = effort_of(state)
    if effort != AUTO or has_trials:
        return effort
    is_routine = state.messages[-1].role == "tool" and not has_gone_wrong(state)
    return "low" if is_routine else effort


def allowance_for(state: State, spec: AgentSpec) -> float:
    """What a step may think, on a server that ignores efforts."""
    effort = effort_of(state)
    has_usual_limit = state.budget.reasoning_tokens == Budget.reasoning_tokens
    if spec.usual_allowance and effort is None and has_usual_limit:
        # A short thought does for most steps. Each failed check shows that the next needs more.
        return spec.usual_allowance * (1 + state.failed_checks * state.owes_work)
    return ALLOWANCES.get(effort or "", math.inf)
