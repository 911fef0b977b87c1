"""Decide when and how the outgoing conversation shrinks to fit the context."""

import math
from dataclasses import replace

from ...messages import Message
from ...request import Request
from .. import facts, prompts
from ..commands import Ask, Command
from ..snapshot import Snapshot
from .outgoing import FULL_ENOUGH, WORTH_SUMMARISING

_MOST_SUMMARISED = 0.6  # of the window, which leaves the summary's own request room to spare


def fit_context(snapshot: Snapshot, fixed: int) -> Command | None:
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
    if mask := context.plan_mask((prompt - min(most, window / 2)) * estimate_per_token):
        return replace(mask, spared=len(context.messages) - mask.before)
    worthwhile = max(window / 5 * estimate_per_token, WORTH_SUMMARISING)
    if before := context.plan_summary(window * _MOST_SUMMARISED * estimate_per_token, worthwhile):
        return _plan_summary(snapshot, before)
    # The newest results are cut only as far as they must be.
    excess = prompt - window * FULL_ENOUGH
    return context.plan_clip(excess) if excess > 0 else None


def _plan_summary(snapshot: Snapshot, before: int) -> Command:
    state = snapshot.state
    old = state.context.messages[:before]
    has_turns = sum(message.role == "user" for message in old) > 1
    asking = Message("user", prompts.SUMMARISE_TURNS if has_turns else prompts.SUMMARISE)
    messages = (*snapshot.spec.system, *old, asking)
    estimate = sum(message.estimated_tokens for message in messages)
    prompt = snapshot.prompt_tokens(estimate - state.context.estimated_tokens)
    limit = int(min(snapshot.window / 12, snapshot.window - prompt, 2048, snapshot.ceiling))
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
