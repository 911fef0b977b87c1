"""Decide when and how the outgoing conversation shrinks to fit the context."""

import math
from dataclasses import replace

from ...messages import Message
from ...request import Request
from .. import facts, prompts
from ..commands import Ask, Command
from ..snapshot import Snapshot
from .outgoing import FULL_ENOUGH, WORTH_SUMMARISING, Context

_MOST_SUMMARISED = 0.6  # of the window, which leaves the summary's own request room to spare
_PROMPTS_IN_A_TURN = 6


def fit_context(snapshot: Snapshot, fixed: int) -> Command | None:
    return _fit_the_budget(snapshot) or _fit_the_window(snapshot, fixed)


def _fit_the_budget(snapshot: Snapshot) -> Command | None:
    """Each step of a turn pays for the history, which may outgrow its limits before the window."""
    state, context = snapshot.state, snapshot.state.context
    if not state.started.turn or state.steps or state.stop_reason or state.turn.tried:
        return None
    tokens, price = state.budget.total_tokens or math.inf, snapshot.model.price
    if state.budget.cost and price and price.input:
        tokens = min(tokens, state.budget.cost / price.input * 1e6)
    room = tokens / _PROMPTS_IN_A_TURN
    history = sum(message.estimated_tokens for message in context.messages[: context.earlier])
    if history <= room:
        return None
    if mask := _lasting_mask(context, history - room / 2):
        return mask
    most = min(room, snapshot.window * _MOST_SUMMARISED)
    before = context.plan_summary(most, max(room / 3, WORTH_SUMMARISING))
    asking = _plan_summary(snapshot, before, room / 4) if before else None
    return asking if isinstance(asking, Ask) else None


def _lasting_mask(context: Context, excess: float) -> facts.Compacted | None:
    mask = context.plan_mask(excess)
    return mask and replace(mask, spared=len(context.messages) - mask.before)


def _fit_the_window(snapshot: Snapshot, fixed: int) -> Command | None:
    """Compact once the prompt leaves too little room, and then by a lot, so the cache lasts."""
    state, window, context = snapshot.state, snapshot.window, snapshot.state.context
    if window == math.inf:
        return None
    carried = 0 if state.turn.hurried else snapshot.carried_estimate(state.turn.trace)
    prompt = window - snapshot.window_left(fixed + carried)
    ran_out = any(
        (recovery.cause, recovery.remedy) == ("context_full", "compact")
        and recovery.usage.output_tokens
        for recovery in state.new_recoveries
    )
    most = window / 3 if ran_out else window - min(window / 4, snapshot.wanted_tokens)
    if prompt <= most:
        return None
    estimate_per_token = (context.estimated_tokens + fixed + carried) / prompt
    if mask := _lasting_mask(context, (prompt - min(most, window / 2)) * estimate_per_token):
        return mask
    worthwhile = max(window / 5 * estimate_per_token, WORTH_SUMMARISING)
    if before := context.plan_summary(window * _MOST_SUMMARISED * estimate_per_token, worthwhile):
        return _plan_summary(snapshot, before)
    # The newest results are cut only as far as they must be.
    excess = prompt - window * FULL_ENOUGH
    return context.plan_clip(excess) if excess > 0 else None


def _plan_summary(snapshot: Snapshot, before: int, longest: float = math.inf) -> Command:
    state = snapshot.state
    old = state.context.messages[:before]
    has_turns = sum(message.role == "user" for message in old) > 1
    asking = Message("user", prompts.SUMMARISE_TURNS if has_turns else prompts.SUMMARISE)
    messages = (*snapshot.spec.system, *old, asking)
    estimate = sum(message.estimated_tokens for message in messages)
    prompt = snapshot.prompt_tokens(estimate - state.context.estimated_tokens)
    longest = min(longest, snapshot.window / 12, 2048, snapshot.ceiling)
    limit = int(min(longest, snapshot.window - prompt))
    affordable = (
        snapshot.affordable(snapshot.room.share, 3 * prompt) >= limit + snapshot.answer_reserve()
    )
    if state.stop_reason or limit < 64 or not affordable:
        return state.context.summary(before)
    request = Request(
        messages=messages,
        max_tokens=limit,
        hurried=True,
        seconds=snapshot.working_seconds if snapshot.seconds < math.inf else None,
        prompt_tokens=prompt,
        model=state.model,
        failures=state.turn.failures,
        waited=state.turn.waited,
        is_summary=True,
        recoveries=state.new_recoveries,
        seen_messages=len(messages) - 1,
    )
    fact = facts.Requested(limit, prompt, estimate, snapshot.model.name, summary_before=before)
    reserve = snapshot.amount(prompt, snapshot.answer_reserve())
    return Ask(request, fact, snapshot.amount(prompt, limit), reserve, keep=reserve)
